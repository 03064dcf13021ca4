//! How the fields of [`Kernel`] get into the programs.
//!
//! Reading an offset from a map and adding it takes four instructions more than a load that has the offset in
//! it. So the programs are compiled with placeholders, and the loader writes the running kernel's values over them,
//! as CO-RE does for C. Each placeholder is the field's own offset in [`Kernel`], added to one of two bases.

use crate::layout::Kernel;

/// For the offset of a load. No real one is this far below its pointer: the stack has 512 bytes.
pub const OFFSET: i16 = i16::MIN;
/// For the constant of a move or a shift.
pub const CONSTANT: i32 = 0x7a5e_0000;
/// For the function of a call: see [`crate::layout::Cast`].
pub const CAST: i32 = CONSTANT - 1;

const CALL: u8 = 0x85;
/// In the second byte of a call: it is to a function of the kernel, by the number of its type.
const TO_KERNEL_FUNCTION: u8 = 0x20;
const CLASS_BITS: u8 = 0x07;
const LOAD: u8 = 0x01;
const ARITHMETIC_32: u8 = 0x04;
const ARITHMETIC_64: u8 = 0x07;

/// The field that `placeholder` stands for, if it is one.
fn field(kernel: &Kernel, placeholder: i32, base: i32) -> Option<u32> {
    let offset = usize::try_from(placeholder.checked_sub(base)?).ok()?;
    bytemuck::cast_slice(core::slice::from_ref(kernel)).get(offset / size_of::<u32>()).copied()
}

/// Fills in one instruction, if it has a placeholder.
///
/// # Errors
///
/// Gives an offset that is too large for a load.
pub fn fill(instruction: &mut [u8; 8], kernel: &Kernel) -> Result<(), u32> {
    let [opcode, _, offset_low, offset_high, constant @ ..] = *instruction;
    // Where the kernel lacks that function, the call is never reached.
    if opcode == CALL && i32::from_le_bytes(constant) == CAST && kernel.cast.function != 0 {
        instruction[1] = TO_KERNEL_FUNCTION;
        instruction[4..].copy_from_slice(&kernel.cast.function.to_le_bytes());
    }
    match opcode & CLASS_BITS {
        LOAD => {
            let placeholder = i16::from_le_bytes([offset_low, offset_high]);
            if let Some(offset) = field(kernel, placeholder.into(), OFFSET.into()) {
                let offset = i16::try_from(offset).map_err(|_| offset)?;
                instruction[2..4].copy_from_slice(&offset.to_le_bytes());
            }
        }
        ARITHMETIC_32 | ARITHMETIC_64 => {
            if let Some(value) = field(kernel, i32::from_le_bytes(constant), CONSTANT) {
                instruction[4..].copy_from_slice(&value.to_le_bytes());
            }
        }
        _ => {}
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(mut instruction: [u8; 8], request_ctx: u32) -> Result<[u8; 8], u32> {
        fill(&mut instruction, &Kernel { request_ctx, ..Kernel::default() }).map(|()| instruction)
    }

    #[test]
    fn a_load_gets_its_offset_and_a_move_its_constant() {
        let (load, mov) = ([0x79, 0x12, 4, 0x80, 0, 0, 0, 0], [0xb4, 1, 0, 0, 4, 0, 0x5e, 0x7a]);
        assert_eq!(filled(load, 0x108), Ok([0x79, 0x12, 8, 1, 0, 0, 0, 0]));
        assert_eq!(filled(mov, 0x8000_0001), Ok([0xb4, 1, 0, 0, 1, 0, 0, 0x80]));
        assert_eq!(filled(load, 0x8000), Err(0x8000));
    }

    #[test]
    fn other_instructions_stay_as_they_are() {
        let from_the_stack = [0x79, 0xa1, 0x00, 0xfe, 0, 0, 0, 0];
        let past_the_fields = [0xb4, 1, 0, 0, 0, 0x40, 0x5e, 0x7a];
        let half_of_a_wide_constant = [0, 0, 0, 0, 4, 0, 0x5e, 0x7a];
        for instruction in [from_the_stack, past_the_fields, half_of_a_wide_constant] {
            assert_eq!(filled(instruction, 8), Ok(instruction));
        }
    }
}
