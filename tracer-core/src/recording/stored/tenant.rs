//! Whose I/O it was, as it is stored.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::histogram::Histogram;
use super::names::{Name, Table};
use super::{Shape, UnknownFields};
use crate::model::{self, Cgroup, IoLimit, Op, Tenant, TenantKind};

sparse! {
    pub struct Usage for model::Usage {
        bytes: u64,
        total: Histogram,
        wait: Histogram,
    }
}

sparse! {
    /// See [`model::TenantActivity`].
    pub struct TenantActivity {
        name: Option<String>,
        kind: Option<Name<TenantKind>>,
        ops: Table<Op, Usage>,
        by_submitter: bool,
        limits: Vec<IoLimit>,
        held_by_limit: Option<u64>,
    }
}

impl Shape for TenantActivity {
    type Model = model::TenantActivity;

    fn store(
        model::TenantActivity { tenant, ops, by_submitter, limits, held_by_limit }: Self::Model,
    ) -> Self {
        let (name, kind) = tenant.map(|tenant| (tenant.name.clone(), Name::Known(tenant.kind))).unzip();
        Self { name, kind, ops: Shape::store(ops), by_submitter, limits, held_by_limit }
    }

    fn load(self, unknown_fields: &mut UnknownFields) -> Self::Model {
        let Self { name, kind, ops, by_submitter, limits, held_by_limit } = self;
        let kind = kind.and_then(|kind| kind.known("kind", unknown_fields)).unwrap_or(TenantKind::Other);
        let tenant = name.map(|name| Arc::new(Tenant { name, kind }));
        model::TenantActivity { tenant, ops: ops.load(unknown_fields), by_submitter, limits, held_by_limit }
    }
}

/// See [`model::Tenants`].
#[derive(Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Tenants(BTreeMap<Cgroup, TenantActivity>);

impl Shape for Tenants {
    type Model = model::Tenants;

    fn store(tenants: Self::Model) -> Self {
        Self(Shape::store(tenants.0))
    }

    fn load(self, unknown_fields: &mut UnknownFields) -> Self::Model {
        model::Tenants(self.0.load(unknown_fields))
    }
}
