//! The annotations in which a [`Record`](crate::Record) is stored. Each is named after its field, and none may change.
#![allow(missing_docs, reason = "the record's fields say what each holds")]

pub const SETTINGS: &str = dns_mapping::Settings::ANNOTATION;
pub const OWN_NAMESPACES: &str = dns_mapping::Mapping::OWN_NAMESPACES;
pub const ADDRESSES: &str = "workspacedns.dev/addresses";
pub const SERVED_NAMESPACES: &str = "workspacedns.dev/served-namespaces";
pub const DEPARTURES: &str = "workspacedns.dev/departures";
pub const DEFAULTS: &str = "workspacedns.dev/defaults";
pub const EMPTY_SINCE: &str = "workspacedns.dev/empty-since";
pub const ZONE_SINCE: &str = "workspacedns.dev/zone-since";
pub const ACCEPTED_SETTINGS: &str = "workspacedns.dev/accepted-settings";
pub const STANDING: &str = "workspacedns.dev/settings-standing";
pub const BASE: &str = "workspacedns.dev/base";
pub const BASE_HAD_HOSTS: &str = "workspacedns.dev/base-had-hosts";
pub const API_SERVER: &str = "workspacedns.dev/api-server-service";
pub const DARK_NAMES: &str = "workspacedns.dev/dark-names";
pub const CALLERS: &str = "workspacedns.dev/callers";
pub const CLOSED: &str = "workspacedns.dev/closed";
pub const PROFILE: &str = "workspacedns.dev/profile";
pub const MOVE: &str = "workspacedns.dev/move";
pub const REPLACED_PODS: &str = "workspacedns.dev/replaced-pods";
pub const UNROUTED_PODS: &str = "workspacedns.dev/unrouted-pods";
pub const SERVING: &str = "workspacedns.dev/serving";
