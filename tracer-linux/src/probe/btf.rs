//! Reads struct offsets and enum values from the kernel's BTF and from a module's split BTF.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

const MAGIC: u16 = 0xeb9f;

// The kinds of type, as `linux/btf.h` numbers them.
const INT: u32 = 1;
const PTR: u32 = 2;
const ARRAY: u32 = 3;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const FWD: u32 = 7;
const TYPEDEF: u32 = 8;
const VOLATILE: u32 = 9;
const CONST: u32 = 10;
const RESTRICT: u32 = 11;
const FUNC: u32 = 12;
const FUNC_PROTO: u32 = 13;
const VAR: u32 = 14;
const DATASEC: u32 = 15;
const FLOAT: u32 = 16;
const DECL_TAG: u32 = 17;
const TYPE_TAG: u32 = 18;
const ENUM64: u32 = 19;

const TYPE_HEADER_BYTES: usize = 12;
/// Anonymous members are followed only this deep, so that a type that contains itself ends the search.
const MAX_NESTING: u8 = 8;

/// One BTF file. A module's continues the type numbers and string offsets of its `base`.
pub struct Btf<'a> {
    base: Option<&'a Btf<'a>>,
    types: &'a [u8],
    strings: &'a [u8],
    /// Where each type begins in `types`.
    starts: Vec<u32>,
}

/// A type's three header words, followed by what its kind adds.
#[derive(Clone, Copy)]
struct Type<'a>(&'a [u8]);

fn word(bytes: &[u8], index: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(index * 4..)?.first_chunk()?))
}

impl Type<'_> {
    fn word(self, index: usize) -> u32 {
        word(self.0, index).unwrap_or(0)
    }

    fn kind(self) -> u32 {
        self.word(1) >> 24 & 0x1f
    }

    fn items(self) -> usize {
        self.word(1) as usize & 0xffff
    }

    fn length(self) -> Result<usize> {
        let added = match self.kind() {
            PTR | FWD | TYPEDEF | VOLATILE | CONST | RESTRICT | FUNC | FLOAT | TYPE_TAG => 0,
            INT | VAR | DECL_TAG => 4,
            ARRAY => 12,
            ENUM | FUNC_PROTO => 8 * self.items(),
            STRUCT | UNION | DATASEC | ENUM64 => 12 * self.items(),
            kind => bail!("it has a type of unknown kind {kind}"),
        };
        Ok(TYPE_HEADER_BYTES + added)
    }
}

impl<'a> Btf<'a> {
    pub fn parse(bytes: &'a [u8], base: Option<&'a Self>) -> Result<Self> {
        ensure!(bytes.starts_with(&MAGIC.to_ne_bytes()), "it is not BTF");
        let section = |index| {
            let start = word(bytes, 1)? as usize + word(bytes, index)? as usize;
            bytes.get(start..start + word(bytes, index + 1)? as usize)
        };
        let (types, strings) = section(2).zip(section(4)).context("it is cut short")?;
        let mut starts = Vec::new();
        let mut start = 0;
        while start < types.len() {
            starts.push(start as u32);
            start += Type(&types[start..]).length()?;
        }
        ensure!(start == types.len(), "it is cut short");
        Ok(Self { base, types, strings, starts })
    }

    fn by_id(&self, id: u32) -> Option<Type<'a>> {
        let in_base = self.base.map_or(0, |base| base.starts.len());
        match (id as usize).checked_sub(in_base + 1) {
            Some(index) => Some(Type(&self.types[*self.starts.get(index)? as usize..])),
            None => self.base?.by_id(id),
        }
    }

    fn is_named(&self, offset: u32, name: &str) -> bool {
        match (offset as usize).checked_sub(self.base.map_or(0, |base| base.strings.len())) {
            Some(own) => {
                let rest = self.strings.get(own..).and_then(|text| text.strip_prefix(name.as_bytes()));
                rest.is_some_and(|rest| rest.first() == Some(&0))
            }
            None => self.base.is_some_and(|base| base.is_named(offset, name)),
        }
    }

    fn own_types(&self) -> impl Iterator<Item = Type<'a>> {
        self.starts.iter().map(|&start| Type(&self.types[start as usize..]))
    }

    fn find(&self, kind: u32, name: &str) -> Option<Type<'a>> {
        self.own_types()
            .find(|found| found.kind() == kind && self.is_named(found.word(0), name))
            .or_else(|| self.base?.find(kind, name))
    }

    /// Looks inside anonymous structs and unions too.
    fn bit_offset(&self, outer: Type, field: &str, depth: u8) -> Option<u32> {
        if !matches!(outer.kind(), STRUCT | UNION) || depth == 0 {
            return None;
        }
        (0..outer.items()).find_map(|item| {
            let [name, id, bits] = [3, 4, 5].map(|index| outer.word(index + 3 * item));
            let bits = bits & 0xff_ffff;
            if name == 0 {
                Some(bits + self.bit_offset(self.by_id(id)?, field, depth - 1)?)
            } else {
                self.is_named(name, field).then_some(bits)
            }
        })
    }

    pub fn offset(&self, structure: &str, field: &str) -> Result<u32> {
        Ok(self.offset_in_bits(structure, field)? / 8)
    }

    pub fn offset_in_bits(&self, structure: &str, field: &str) -> Result<u32> {
        let bits = self.find(STRUCT, structure).and_then(|found| self.bit_offset(found, field, MAX_NESTING));
        bits.with_context(|| format!("the kernel's BTF has no {structure}.{field}"))
    }

    pub fn size(&self, structure: &str) -> Result<u32> {
        let found = self.find(STRUCT, structure).map(|found| found.word(2));
        found.with_context(|| format!("the kernel's BTF has no struct {structure}"))
    }

    fn value_in(&self, enumeration: Type, name: &str) -> Option<u32> {
        let item =
            (0..enumeration.items()).find(|item| self.is_named(enumeration.word(3 + 2 * item), name))?;
        Some(enumeration.word(4 + 2 * item))
    }

    pub fn constant(&self, enumeration: &str, name: &str) -> Option<u32> {
        self.value_in(self.find(ENUM, enumeration)?, name)
    }

    /// As [`Self::constant`], for an enum that has no name in some kernels.
    pub fn constant_of_any_enum(&self, name: &str) -> Option<u32> {
        self.own_types().filter(|found| found.kind() == ENUM).find_map(|found| self.value_in(found, name))
    }

    /// Only for the kernel's own file, whose types are numbered from 1.
    fn id_of(&self, kind: u32, name: &str) -> Option<u32> {
        let place =
            self.own_types().position(|found| found.kind() == kind && self.is_named(found.word(0), name));
        Some(place? as u32 + 1)
    }

    pub fn function_id(&self, name: &str) -> Option<u32> {
        self.id_of(FUNC, name)
    }

    pub fn struct_id(&self, name: &str) -> Option<u32> {
        self.id_of(STRUCT, name)
    }

    pub fn has_tracepoint(&self, name: &str) -> bool {
        self.find(TYPEDEF, &format!("btf_trace_{name}")).is_some()
    }

    /// A kernel lists only those that it has for each CPU. `None` if it lists none at all.
    pub fn has_variable(&self, name: &str) -> Option<bool> {
        self.own_types().any(|found| found.kind() == VAR).then(|| self.find(VAR, name).is_some())
    }
}

const VMLINUX: &str = "/sys/kernel/btf/vmlinux";

fn file_of(module: &str) -> PathBuf {
    Path::new("/sys/kernel/btf").join(module)
}

/// Whether a module was loaded without types of its own, as a vendor's drivers often are. The kernel may
/// have types of the same names, but the module was built from other source.
pub fn lacks_types(module: &str) -> bool {
    // What is built in has no state of loading.
    !file_of(module).exists() && Path::new("/sys/module").join(module).join("initstate").exists()
}

/// Calls `read` with the kernel's types, and with those of a module unless it is built in.
pub fn with_btf<T>(module: Option<&str>, read: impl FnOnce(&Btf) -> Result<T>) -> Result<T> {
    if let Some(module) = module {
        ensure!(!lacks_types(module), "{module} has no BTF");
    }
    let bytes = std::fs::read(VMLINUX).with_context(|| {
        format!("tracing needs a kernel built with CONFIG_DEBUG_INFO_BTF, and {VMLINUX} cannot be read")
    })?;
    let base = Btf::parse(&bytes, None).with_context(|| format!("cannot use {VMLINUX}"))?;
    let Some(path) = module.map(file_of).filter(|path| path.exists()) else { return read(&base) };
    let unusable = || format!("cannot use {}", path.display());
    let bytes = std::fs::read(&path).with_context(unusable)?;
    read(&Btf::parse(&bytes, Some(&base)).with_context(unusable)?)
}

/// Synthetic BTF files.
#[cfg(test)]
pub mod made {
    use super::{ENUM, MAGIC, STRUCT, VAR};

    pub fn file(types: &[u32], strings: &[u8]) -> Vec<u8> {
        let length = types.len() as u32 * 4;
        let header = [0x0001_0000 | u32::from(MAGIC), 24, 0, length, length, strings.len() as u32];
        header
            .iter()
            .chain(types)
            .flat_map(|word| word.to_ne_bytes())
            .chain(strings.iter().copied())
            .collect()
    }

    /// With these members of `task_struct`, these variables, and an unnamed enum of these constants.
    pub fn kernel(members: &[&str], variables: &[&str], constants: &[(&str, u32)]) -> Vec<u8> {
        let mut strings = vec![0];
        let mut name = |text: &str| {
            let offset = strings.len() as u32;
            strings.extend(text.bytes().chain([0]));
            offset
        };
        let mut types = vec![name("task_struct"), STRUCT << 24 | members.len() as u32, 0];
        types.extend(members.iter().flat_map(|member| [name(member), 0, 0]));
        types.extend(variables.iter().flat_map(|variable| [name(variable), VAR << 24, 0, 0]));
        types.extend([0, ENUM << 24 | constants.len() as u32, 4]);
        types.extend(constants.iter().flat_map(|&(constant, value)| [name(constant), value]));
        file(&types, &strings)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::made::file;
    use super::*;

    /// `union { ref; }` as type 1, and `enum ctx { direct = 3 }`.
    fn base() -> Vec<u8> {
        file(&[0, UNION << 24 | 1, 4, 1, 0, 0, 5, ENUM << 24 | 1, 4, 9, 3], b"\0ref\0ctx\0direct\0")
    }

    /// `struct cq { id; <type 1 at byte 16> }`, whose strings follow the base's 16 bytes.
    fn module() -> Vec<u8> {
        file(&[16, STRUCT << 24 | 2, 24, 19, 0, 64, 0, 1, 128], b"cq\0id\0")
    }

    #[test]
    fn a_module_builds_on_the_kernels_types_and_names() {
        let base = base();
        let module = module();
        let base = Btf::parse(&base, None).unwrap();
        let module = Btf::parse(&module, Some(&base)).unwrap();
        assert_eq!(module.offset("cq", "id").unwrap(), 8);
        assert_eq!(module.offset("cq", "ref").unwrap(), 16);
        assert_eq!(module.size("cq").unwrap(), 24);
        assert_eq!(module.constant("ctx", "direct"), Some(3));
        assert_eq!(module.offset("cq", "i").unwrap_err().to_string(), "the kernel's BTF has no cq.i");
    }

    proptest! {
        #![proptest_config(nvmelag_core::testing::seeded())]

        #[test]
        fn a_damaged_file_never_gives_an_offset_beyond_24_bits(damaged in nvmelag_core::testing::damaged(module())) {
            let base = base();
            let base = Btf::parse(&base, None).unwrap();
            let offset = Btf::parse(&damaged, Some(&base)).and_then(|module| module.offset("cq", "ref"));
            prop_assert!(offset.unwrap_or(0) < 1 << 24);
        }
    }
}
