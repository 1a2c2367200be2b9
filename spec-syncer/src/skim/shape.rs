//! Which parts of an object each reader keeps.

use self::Shape::{AtMost, Except, Nothing, Only, Reply, Text, Whole};
use crate::names;

type Fields = &'static [(&'static str, Shape)];

/// What to keep of a JSON value. An array's shape is that of each of its items.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Shape {
    Whole,
    Nothing,
    /// The whole value, or nothing if its text has more bytes than this.
    AtMost(usize),
    /// The value's JSON text, as one string. That takes far less memory than a parsed map of many keys.
    Text,
    /// These fields, and no others.
    Only(Fields),
    /// These fields as given, and the others whole.
    Except(Fields),
    /// An object of this shape, or a list or a watch's event that holds such objects.
    Reply(&'static Shape),
}

impl Shape {
    pub(super) fn of_field(self, key: &[u8]) -> Self {
        let among = |fields: Fields| fields.iter().find(|(name, _)| name.as_bytes() == key).map(|(_, shape)| *shape);
        match self {
            Only(fields) => among(fields).unwrap_or(Nothing),
            Except(fields) => among(fields).unwrap_or(Whole),
            Reply(object) => match key {
                b"items" => *object,
                b"object" => self,
                // The last three are those of the Status with which a watch fails.
                b"apiVersion" | b"kind" | b"type" | b"code" | b"reason" | b"message" => AtMost(LONG),
                _ => object.of_field(key),
            },
            Whole | Nothing | AtMost(_) | Text => self,
        }
    }
}

/// More than any name takes.
const SHORT: usize = 512;
const LONG: usize = 16 << 10;
/// The most JSON that a namespace's labels may take. They are held in memory, and each pod's copy carries them.
pub(crate) const LONGEST_NAMESPACE_LABELS: usize = LONG;

/// The fields that a whole object holds as [`Shape::Text`].
pub(crate) const TEXT_FIELDS: [&str; 2] = ["data", "binaryData"];

/// The annotations by which a copy is known.
const MARKS: Shape = Only(&[
    (names::SYNCED_FROM, AtMost(SHORT)),
    (names::SOURCE_NAMESPACE, AtMost(SHORT)),
    (names::SOURCE_NAME, AtMost(SHORT)),
    (names::SOURCE_UID, AtMost(SHORT)),
]);

/// The metadata that identify an object or continue a list, and any more fields.
macro_rules! metadata {
    ($($more:expr),*) => {
        (
            "metadata",
            Only(&[
                ("name", Whole),
                ("namespace", Whole),
                ("uid", Whole),
                ("resourceVersion", Whole),
                ("deletionTimestamp", Whole),
                ("continue", Whole),
                $($more),*
            ]),
        )
    };
}

/// Which object it is, and whose copy.
pub(crate) const NAMES: Shape = Only(&[metadata!(("annotations", MARKS))]);
pub(crate) const NAMESPACE: Shape = Only(&[metadata!(("labels", AtMost(LONGEST_NAMESPACE_LABELS)))]);
pub(crate) const LABEL_KEYS: Shape = Only(&[metadata!(("annotations", Only(&[(names::LABEL_KEYS, AtMost(LONG))])))]);
pub(crate) const EVENT: Shape = Only(&[
    metadata!(),
    ("involvedObject", Only(&[("kind", AtMost(SHORT))])),
    ("reason", AtMost(SHORT)),
    ("reportingComponent", AtMost(SHORT)),
]);
pub(crate) const NODE: Shape = Only(&[
    metadata!(("finalizers", AtMost(LONG))),
    ("spec", Only(&[("taints", AtMost(LONG))])),
    ("status", AtMost(LONG)),
]);
pub(crate) const STORAGE_CLASS: Shape = Only(&[metadata!(), ("provisioner", Whole), ("allowVolumeExpansion", Whole)]);
pub(crate) const CLIENT_AUTHORITIES: Shape = Only(&[("data", Only(&[("client-ca-file", Whole)]))]);

/// All of an object that is synced. An update without `managedFields` leaves them to the API server.
pub(super) const FULL: Shape =
    Except(&[("metadata", Except(&[("managedFields", Nothing)])), (TEXT_FIELDS[0], Text), (TEXT_FIELDS[1], Text)]);

/// Enough of an object to see its deletion through.
pub(super) const OUTLINE: Shape = Only(&[
    metadata!(("annotations", MARKS), ("finalizers", Whole), ("deletionGracePeriodSeconds", Whole)),
    ("spec", Only(&[("nodeName", Whole)])),
    ("status", Only(&[("phase", AtMost(SHORT)), ("conditions", AtMost(LONG))])),
]);

/// What the source's status is made from, when its copy is new.
pub(super) const CREATED: Shape = Only(&[metadata!(("creationTimestamp", Whole)), ("status", Whole)]);
