//! What a tenant waited for, as it is stored.

use std::sync::Arc;

use super::names::{Name, Table};
use super::{Shape, UnknownFields};
use crate::model::{self, Nanos, Resource, Tenant, TenantKind};

sparse! {
    /// See [`model::Pressure`].
    pub struct Pressure {
        name: Option<String>,
        kind: Option<Name<TenantKind>>,
        observed: Nanos,
        waits: Table<Resource, Nanos>,
    }
}

impl Shape for Pressure {
    type Model = model::Pressure;

    fn store(model::Pressure { tenant, observed, waits }: Self::Model) -> Self {
        let (name, kind) = tenant.map(|tenant| (tenant.name.clone(), Name::Known(tenant.kind))).unzip();
        Self { name, kind, observed, waits: Table(waits) }
    }

    fn load(self, unknown_fields: &mut UnknownFields) -> Self::Model {
        let Self { name, kind, observed, waits } = self;
        let kind = kind.and_then(|kind| kind.known("kind", unknown_fields)).unwrap_or(TenantKind::Other);
        model::Pressure { tenant: name.map(|name| Arc::new(Tenant { name, kind })), observed, waits: waits.0 }
    }
}
