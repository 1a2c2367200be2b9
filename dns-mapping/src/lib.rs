//! The mapping between a workspace's DNS names and the host's. No I/O, and no Kubernetes.
//!
//! ```
//! use dns_mapping::{Mapping, Route, Settings, View, WorkspaceName, Zone};
//!
//! let (mapping, rejected) = Mapping::parse([("shop", "team-a-shop")]);
//! assert!(rejected.is_empty());
//! let view = View::new(mapping, &Settings::default(), Zone::default());
//!
//! let Route::Cluster(lookup) = view.route(&"web.shop.svc.cluster.local".parse::<WorkspaceName>()?) else { panic!() };
//! assert_eq!(lookup.host_name.to_string(), "web.team-a-shop.svc.cluster.local.");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod absence;
mod hosts;
mod key;
mod mapping;
mod name;
mod outside;
mod server;
mod settings;
mod short_search;
mod view;

pub use absence::{Absence, AskedService, NO_SERVICE};
pub use hosts::{HostPattern, HostTarget, Hosts, find_host};
pub use key::{Entry, EntryError, Host, HostKey, Key, KeyError, Workspace, WorkspaceKey, is_label};
pub use mapping::{Mapping, Rejected};
pub use name::{HostName, NameError, SidedName, WorkspaceName, Zone};
pub use outside::{Listing, Outside, OutsideMode, QueryLog, reversed_address};
pub use server::{Server, Transport, parse_server, parse_stub_zone};
pub use settings::{Settings, SettingsError, StubZones, Unmapped};
pub use short_search::{SearchPath, ShortSearch};
pub use view::{Local, Lookup, Route, Via, View};
