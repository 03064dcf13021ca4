//! The running kernel's offsets and flags, as [`placeholder`]s.

use core::arch::asm;

use nvmelag_common::placeholder;

/// The field of `Kernel` that lies `AT` bytes into it.
#[derive(Clone, Copy)]
pub struct Field<const AT: u16>;

/// A [`Field`] by its name.
macro_rules! field {
    ($($name:ident).+) => {
        $crate::kernel::Field::<{ core::mem::offset_of!(nvmelag_common::layout::Kernel, $($name).+) as u16 }>
    };
}
pub(crate) use field;

/// The value of a [`Field`], which the verifier knows and the compiler does not.
macro_rules! kernel {
    ($($name:ident).+) => {
        $crate::kernel::field!($($name).+).value()
    };
}
pub(crate) use kernel;

/// What one load can give.
pub trait Word {
    fn load<const AT: u16>(base: u64) -> Self;
}

macro_rules! word {
    ($type:ident) => {
        impl Word for $type {
            #[inline(always)]
            fn load<const AT: u16>(base: u64) -> Self {
                let value: u64;
                // SAFETY: the verifier checks the field against BTF, and a fault reads as zero.
                unsafe {
                    asm!(
                        concat!("{0} = *(", stringify!($type), " *)({1} - {2})"),
                        lateout(reg) value,
                        in(reg) base,
                        const -(placeholder::OFFSET as i32 + AT as i32),
                        options(pure, readonly, nostack),
                    );
                    core::hint::assert_unchecked(value >> (Self::BITS - 1) <= 1);
                }
                value as Self
            }
        }
    };
}

word!(u8);
word!(u16);
word!(u32);
word!(u64);

#[expect(clippy::unused_self, reason = "a value lets the compiler infer `AT`")]
impl<const AT: u16> Field<AT> {
    #[inline(always)]
    pub fn value(self) -> u32 {
        let value;
        // SAFETY: sets one register.
        unsafe {
            asm!("{0} = {1}", out(wreg) value, const placeholder::CONSTANT + AT as i32, options(pure, nomem, nostack));
        }
        value
    }

    /// `number >> self.value()`. x86 takes five instructions to shift by a register.
    #[inline(always)]
    pub fn shift(self, mut number: u32) -> u32 {
        // SAFETY: arithmetic on one register.
        unsafe {
            asm!("{0} >>= {1}", inout(wreg) number, const placeholder::CONSTANT + AT as i32, options(pure, nomem, nostack));
        }
        number
    }
}

/// Reads a field through a pointer whose type the verifier knows.
#[inline(always)]
pub fn follow<T: Word, const AT: u16>(base: u64, _offset: Field<AT>) -> T {
    T::load::<AT>(base)
}
