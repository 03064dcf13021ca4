//! The shapes that values have in a file, and their conversion to and from the model.
//!
//! Reading passes over every key and name that it does not know, and lists it in [`UnknownFields`]. What is
//! passed over is absent or unknown in the model, never zero and never healthy.
//!
//! Some stored files have a part of their counters, events and reasons under keys that begin with `more_`.
//! Those keys are read and never written.
//!
//! To store a new field of the model, add it to its shape. The compiler asks for it. Values with one fixed
//! form, such as a time, a priority or the ETS tables, are stored as the model has them: see `unchanged!`.

/// Declares the shape of the model's type of the same name, which converts field by field.
macro_rules! shape {
    ($(#[$about:meta])* pub struct $name:ident for $model:ty { $($(#[$note:meta])* $field:ident: $type:ty,)* }) => {
        #[derive(PartialEq, serde::Serialize, serde::Deserialize)]
        $(#[$about])*
        pub struct $name { $($(#[$note])* pub $field: $type,)* }

        impl super::Shape for $name {
            type Model = $model;

            fn store(model: $model) -> Self {
                let crate::model::$name { $($field,)* } = super::IntoOwned::into_owned(model);
                Self { $($field: super::Shape::store($field),)* }
            }

            fn load(self, unknown_fields: &mut super::UnknownFields) -> $model {
                crate::model::$name { $($field: super::Shape::load(self.$field, unknown_fields),)* }.into()
            }
        }
    };
}

/// Declares a shape whose fields may all be missing, and are left out when they are empty or zero. One that
/// names no model is converted by hand.
macro_rules! sparse {
    ($(#[$about:meta])* pub struct $name:ident for $model:ty { $($(#[$note:meta])* $field:ident: $type:ty,)* }) => {
        shape! {
            $(#[$about])*
            #[derive(Default)]
            #[serde(default)]
            pub struct $name for $model {
                $($(#[$note])* #[serde(skip_serializing_if = "super::is_default")] $field: $type,)*
            }
        }
    };
    ($(#[$about:meta])* pub struct $name:ident { $($(#[$note:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$about])*
        #[derive(Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default)]
        pub struct $name {
            $($(#[$note])* #[serde(skip_serializing_if = "super::is_default")] pub $field: $type,)*
        }
    };
}

/// Makes each of these types its own shape.
macro_rules! unchanged {
    ($($type:ty,)*) => {$(
        impl Shape for $type {
            type Model = Self;

            fn store(model: Self) -> Self {
                model
            }

            fn load(self, _: &mut UnknownFields) -> Self {
                self
            }
        }
    )*};
}

mod calls;
mod context;
mod device;
mod event;
mod histogram;
mod interval;
mod io;
mod names;
mod objective;
mod pressure;
mod record;
mod setup;
mod target;
mod tenant;
#[cfg(test)]
mod tests;
mod unknown_fields;
mod volume;
mod worker;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use serde::{Deserialize, Deserializer};

pub use self::calls::without_call_names;
pub use self::device::{Device, Unusable};
pub use self::event::UnknownEvent;
pub use self::names::known_keys;
pub use self::record::{
    Record, end_record, header_record, interval_record, is_readable_header, read_header, read_record,
    read_times,
};
pub use self::setup::NicSettings;
pub use self::unknown_fields::UnknownFields;
use crate::model;
use crate::order::IntoOrdered;

/// The stored form of a value of the model.
pub trait Shape {
    type Model;

    fn store(model: Self::Model) -> Self;

    fn load(self, unknown_fields: &mut UnknownFields) -> Self::Model;
}

unchanged! {
    bool, u16, u32, u64, f64, String, IpAddr, SocketAddr,
    Arc<model::Backing>, model::Buffers, model::Driver, (model::Dscp, model::Priority), model::Ets,
    model::HardwareId, model::LinkSpeed, model::Nanos, model::Nsid, model::PcieLink, model::PowerSaving, model::Priority,
    model::PriorityMask, model::Queue, model::Volume,
}

/// A value of the model, or one that the model shares.
trait IntoOwned<T> {
    fn into_owned(self) -> T;
}

impl<T> IntoOwned<T> for T {
    fn into_owned(self) -> T {
        self
    }
}

impl<T: Clone> IntoOwned<T> for Arc<T> {
    fn into_owned(self) -> T {
        Arc::unwrap_or_clone(self)
    }
}

impl<S: Shape> Shape for Option<S> {
    type Model = Option<S::Model>;

    fn store(model: Self::Model) -> Self {
        model.map(S::store)
    }

    fn load(self, unknown_fields: &mut UnknownFields) -> Self::Model {
        self.map(|shape| shape.load(unknown_fields))
    }
}

impl<S: Shape> Shape for Vec<S> {
    type Model = Vec<S::Model>;

    fn store(model: Self::Model) -> Self {
        model.into_iter().map(S::store).collect()
    }

    fn load(self, unknown_fields: &mut UnknownFields) -> Self::Model {
        self.into_iter().map(|shape| shape.load(unknown_fields)).collect()
    }
}

impl<K: Ord, S: Shape> Shape for BTreeMap<K, S> {
    type Model = BTreeMap<K, S::Model>;

    fn store(model: Self::Model) -> Self {
        model.into_iter().map(|(key, value)| (key, S::store(value))).into_map()
    }

    fn load(self, unknown_fields: &mut UnknownFields) -> Self::Model {
        self.into_iter().map(|(key, shape)| (key, shape.load(unknown_fields))).into_map()
    }
}

/// For serde's `deserialize_with`: reads a value of the model through its shape.
pub fn through<'de, S, D>(deserializer: D) -> Result<S::Model, D::Error>
where
    S: Shape + Deserialize<'de>,
    D: Deserializer<'de>,
{
    Ok(S::deserialize(deserializer)?.load(&mut UnknownFields::default()))
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
