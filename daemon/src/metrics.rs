//! Declaring Prometheus metrics.

use prometheus_client::registry::{Metric, Registry};

/// Registers a metric, and returns a handle to it.
pub fn register<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}
