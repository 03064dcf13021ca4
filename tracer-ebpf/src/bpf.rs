//! What the BPF target and its verifier need in place of ordinary Rust.

use core::arch::asm;
pub use core::intrinsics::likely;
use core::intrinsics::{AtomicOrdering, atomic_cxchg, atomic_xadd};
use core::mem::MaybeUninit;

use aya_ebpf::helpers::{bpf_ktime_get_ns, generated};
use nvmelag_common::placeholder;

use crate::kernel::kernel;

/// `BPF_F_MMAPABLE`: user space reads and writes the map as memory.
pub const SHARED: usize = 1 << 10;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_ktime_get_ns() }
}

/// `index % N`, for a power of two. LLVM drops a mask that it can prove needless, and the verifier
/// of Linux 6.1 cannot follow the proof.
#[inline(always)]
pub fn masked<const N: usize>(mut index: usize) -> usize {
    // SAFETY: arithmetic on one register, whose result is below N.
    unsafe {
        asm!("{0} &= {1}", inout(reg) index, const N - 1, options(pure, nomem, nostack));
        core::hint::assert_unchecked(index < N);
    }
    index
}

/// The same value, of which LLVM and older verifiers then know nothing. For recent ones, see [`any_below`]. It is a
/// byte-order conversion, which on a little-endian machine is free.
#[inline(always)]
pub fn opaque(mut value: u64) -> u64 {
    // SAFETY: leaves the register's value as it is.
    unsafe { asm!("{0} = le64 {0}", inout(reg) value, options(pure, nomem, nostack)) };
    value
}

/// As [`masked`], but no verifier knows the result. After a search, it then checks the rest of the program once and
/// not for each place that the search can find, so nvmelag starts sooner.
#[inline(always)]
pub fn any_below<const N: usize>(mut index: usize) -> usize {
    // SAFETY: leaves the register's value as it is. The verifier knows nothing of the stack's address as a number.
    unsafe {
        asm!(
            "{1} = r10", "{1} = le64 {1}", "{0} ^= {1}", "{0} ^= {1}",
            inout(reg) index, out(reg) _, options(pure, nomem, nostack),
        );
    }
    masked::<N>(index)
}

/// A typed pointer as a number, since the verifier forbids hashing a pointer.
#[inline(always)]
pub fn address_of(pointer: u64) -> u64 {
    opaque(pointer)
}

/// Adds atomically.
#[inline(always)]
pub fn add<T: Copy>(counter: &mut T, amount: T) {
    // SAFETY: the reference is valid and aligned, and callers pass integers.
    unsafe { atomic_xadd::<T, T, { AtomicOrdering::Relaxed }>(counter, amount) };
}

/// Replaces `old` with `new` atomically, or returns false.
#[inline(always)]
pub fn swap_if(word: &mut u64, old: u64, new: u64) -> bool {
    // SAFETY: the reference is valid and aligned.
    unsafe { atomic_cxchg::<u64, { AtomicOrdering::SeqCst }, { AtomicOrdering::SeqCst }>(word, old, new).1 }
}

/// Reads a value that another CPU or user space may write.
#[inline(always)]
pub fn load<T: Copy>(place: &T) -> T {
    // SAFETY: the reference is valid and aligned.
    unsafe { core::ptr::read_volatile(place) }
}

/// Writes a value that another CPU or user space may read, in program order.
#[inline(always)]
pub fn store<T: Copy>(place: &mut T, value: T) {
    // SAFETY: the reference is valid and aligned.
    unsafe { core::ptr::write_volatile(place, value) }
}

/// Keeps the accesses before it ahead of those after it, where the CPU would not. On x86, which never moves a
/// store ahead of an earlier access, the verifier removes it.
#[inline(always)]
pub fn fence() {
    if kernel!(reorders) != 0 {
        let mut word = 0_u64;
        // SAFETY: exchanges a word of the stack. BPF has no barrier, but an exchange is a full one.
        unsafe { asm!("{0} = xchg_64({1} + 0, {0})", inout(reg) 0_u64 => _, in(reg) &raw mut word) };
    }
}

/// As [`load`], but after the load of `earlier`: the address is computed from that.
#[inline(always)]
pub fn load_after(place: &u64, mut earlier: u64) -> u64 {
    // SAFETY: arithmetic on one register, which leaves zero in it. So the address is that of `place`.
    unsafe {
        asm!("{0} &= 0", inout(reg) earlier, options(pure, nomem, nostack));
        core::ptr::from_ref(place).byte_add(earlier as usize).read_volatile()
    }
}

/// Reads an argument of a program, even if it has been read before.
#[inline(always)]
pub fn argument(ctx: *const core::ffi::c_void, index: u32) -> u64 {
    // SAFETY: the verifier checks that there is such an argument.
    unsafe { ctx.cast::<u64>().add(index as usize).read_volatile() }
}

/// Reads kernel memory at an address that the verifier knows nothing about. Zero if it is unmapped.
///
/// Where the kernel can give an address a type, this is one checked load. The helper takes five times as long.
#[inline(always)]
pub fn peek<T>(base: u64, offset: u32) -> T {
    let (mut value, address) = (MaybeUninit::<T>::uninit(), base.wrapping_add(offset.into()));
    if kernel!(cast.word_type) != 0 {
        // SAFETY: the loader puts `bpf_rdonly_cast` in place of this number. A load through its result that
        // faults gives zero, and callers ask for integers of at most a word.
        unsafe {
            let cast: extern "C" fn(u64, u32) -> *const T = core::mem::transmute(placeholder::CAST as usize);
            return cast(address, kernel!(cast.word_type)).read_volatile();
        }
    }
    // SAFETY: the helper checks the address and writes zeroes if it fails, and callers ask for integers.
    unsafe {
        generated::bpf_probe_read_kernel(
            value.as_mut_ptr().cast(),
            size_of::<T>() as u32,
            address as *const _,
        );
        value.assume_init()
    }
}

/// Copies a string that ends in a zero byte from kernel memory.
#[inline(always)]
pub fn peek_text<const N: usize>(address: u64, text: &mut [u8; N]) {
    // SAFETY: the helper checks the address and writes at most N bytes.
    unsafe { generated::bpf_probe_read_kernel_str(text.as_mut_ptr().cast(), N as u32, address as *const _) };
}

/// The map value that a lookup found.
#[inline(always)]
pub fn value<T>(found: Option<*mut T>) -> Option<&'static mut T> {
    // SAFETY: map values outlive the program. Words that others write at the same time are used
    // only through the atomic and volatile functions above.
    found.map(|pointer| unsafe { &mut *pointer })
}
