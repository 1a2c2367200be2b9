//! Reads an API server's replies in bounded memory, whatever a tenant has put into the objects.
//!
//! One object may take megabytes as text, and a hundred times that once parsed. So each reply passes through a
//! `filter` as it arrives, which keeps only a `shape` of it. A list or a watch keeps little more than names. `remote`
//! reads whole objects, and lets only one task at a time hold large ones.

mod filter;
mod remote;
pub(crate) mod shape;

use http_body_util::BodyExt;
use hyper::body::Bytes;
use kube::{Client, api::DynamicObject, core::PartialObjectMeta};

use self::{filter::Filter, shape::Shape};
pub(crate) use self::{
    filter::weight,
    remote::{Allowance, Detail, HEAVIEST, Remote, is_too_large},
};

/// An object of any kind, of which the API server sends only the metadata.
pub(crate) type Metadata = PartialObjectMeta<DynamicObject>;

/// A client that sees only this shape of each object, whether it comes alone, in a list or in a watch.
pub(crate) fn client(inner: &Client, object: &'static Shape) -> Client {
    let inner = inner.clone();
    let service = tower::service_fn(move |request| {
        let inner = inner.clone();
        async move {
            let response = inner.send(request).await?;
            let is_success = response.status().is_success();
            let mut filter = Filter::new(Shape::Reply(object));
            let mut skim = move |chunk: Bytes| {
                // A failure may come from a proxy, and need not be JSON.
                if !is_success {
                    return chunk;
                }
                let mut kept = Vec::new();
                filter.feed(&chunk, &mut kept);
                kept.into()
            };
            Ok::<_, kube::Error>(response.map(|body| body.map_frame(move |frame| frame.map_data(&mut skim))))
        }
    });
    Client::new(service, "default")
}
