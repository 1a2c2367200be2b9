//! Takes hickory-server's response as bytes, which the listeners then send.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use hickory_server::{
    net::NetError,
    proto::{
        ProtoError,
        op::Query,
        rr::Record,
        serialize::binary::{BinEncodable, BinEncoder},
    },
    server::{ResponseHandler, ResponseInfo},
    zone_handler::MessageResponse,
};

use crate::wire::HEADER;

#[derive(Clone)]
pub(super) struct Encoder {
    pub(super) query: Query,
    pub(super) wire: Arc<OnceLock<Vec<u8>>>,
}

impl Encoder {
    /// hickory-server copies the question as opaque bytes, so that no name would compress against it. Writing it
    /// once beforehand, in the same place, teaches the encoder its labels.
    fn prime(&self, encoder: &mut BinEncoder<'_>) -> Result<(), ProtoError> {
        encoder.emit_vec(&[0; HEADER])?;
        self.query.emit(encoder)?;
        encoder.set_offset(0);
        Ok(())
    }
}

#[async_trait]
impl ResponseHandler for Encoder {
    async fn send_response<'a>(
        &mut self,
        response: MessageResponse<
            '_,
            'a,
            impl Iterator<Item = &'a Record> + Send + 'a,
            impl Iterator<Item = &'a Record> + Send + 'a,
            impl Iterator<Item = &'a Record> + Send + 'a,
            impl Iterator<Item = &'a Record> + Send + 'a,
        >,
    ) -> Result<ResponseInfo, NetError> {
        let mut wire = Vec::with_capacity(512);
        let mut encoder = BinEncoder::new(&mut wire);
        self.prime(&mut encoder)?;
        let sent = response.destructive_emit(&mut encoder)?;
        self.wire.get_or_init(|| wire);
        Ok(sent)
    }
}
