//! The compiled programs, fitted to the running kernel.

use anyhow::{Result, anyhow};
use nvmelag_common::layout::Kernel;
use nvmelag_common::placeholder;
use object::{Object as _, ObjectSection, SectionKind};

pub(super) static COMPILED: &[u8] = aya::include_bytes_aligned!("../../bpf/nvmelag.bpf.o");

/// An ELF file, in words because it must be aligned.
pub struct Object(Vec<u64>);

impl Object {
    pub fn for_kernel(kernel: &Kernel) -> Result<Self> {
        let mut words = vec![0; COMPILED.len().div_ceil(size_of::<u64>())];
        let bytes = &mut bytemuck::cast_slice_mut(&mut words)[..COMPILED.len()];
        bytes.copy_from_slice(COMPILED);
        let file = object::File::parse(COMPILED)?;
        let code = file.sections().filter(|section| section.kind() == SectionKind::Text);
        for (start, length) in code.filter_map(|section| section.file_range()) {
            for instruction in bytes[start as usize..][..length as usize].as_chunks_mut().0 {
                placeholder::fill(instruction, kernel).map_err(|offset| {
                    anyhow!("a field at offset {offset} of its structure is out of BPF's reach")
                })?;
            }
        }
        Ok(Self(words))
    }

    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.0)[..COMPILED.len()]
    }
}
