//! Which requests are questions that we answer, and the code that refuses each of the others.

use dns_mapping::WorkspaceName;
use hickory_server::{
    proto::{
        op::{OpCode, ResponseCode},
        rr::{DNSClass, RecordType},
    },
    server::Request,
};

use crate::answer::{Dnssec, Question};

pub(super) fn refuse_operation(operation: OpCode) -> Option<ResponseCode> {
    match operation {
        OpCode::Query => None,
        OpCode::Update => Some(ResponseCode::Refused),
        _ => Some(ResponseCode::NotImp),
    }
}

/// The request's question, or the code that refuses it.
pub(super) fn question(request: &Request) -> Result<Question, ResponseCode> {
    let query = request.request_info().map_err(|_| ResponseCode::FormErr)?.query.original();
    if request.version() > 0 {
        return Err(ResponseCode::BADVERS); // RFC 6891, section 6.1.3
    }
    refuse_operation(request.metadata.op_code).map_or(Ok(()), Err)?;
    match query.query_type {
        _ if request.signature.is_some() => Err(ResponseCode::NotAuth), // RFC 8945, section 5.2.1
        _ if query.query_class != DNSClass::IN => Err(ResponseCode::Refused),
        RecordType::AXFR | RecordType::IXFR => Err(ResponseCode::Refused),
        RecordType::OPT | RecordType::TSIG => Err(ResponseCode::FormErr),
        // The other meta-types, such as TKEY and MAILB (RFC 6895, section 3.1).
        kind if (128..255).contains(&u16::from(kind)) => Err(ResponseCode::NotImp),
        kind => {
            let dnssec = Dnssec {
                ok: request.edns.as_ref().is_some_and(|edns| edns.flags().dnssec_ok),
                checking_disabled: request.metadata.checking_disabled,
                authentic_data: request.metadata.authentic_data,
            };
            Ok(Question { name: WorkspaceName::new(&query.name), kind, dnssec })
        }
    }
}
