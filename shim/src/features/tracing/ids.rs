use std::fmt;

use sha2::{Digest, Sha256};

use crate::pods::PodUid;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceId(pub [u8; 16]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpanId(pub [u8; 8]);

impl TraceId {
    /// A pod's UID without its dashes, so that anyone who knows the pod can find its trace. A UID of another form is
    /// hashed.
    pub fn of_pod(uid: &PodUid) -> Self {
        let digits = uid.as_str().replace('-', "");
        let id = u128::from_str_radix(&digits, 16).ok().filter(|&id| digits.len() == 32 && id != 0);
        Self(id.map_or_else(|| hash(&[uid.as_str().as_bytes()]), u128::to_be_bytes))
    }
}

impl SpanId {
    /// The same for the same pod and key, in any process.
    pub fn derive(uid: &PodUid, key: &str) -> Self {
        Self(hash(&[uid.as_str().as_bytes(), b"/", key.as_bytes()]))
    }
}

fn hash<const N: usize>(parts: &[&[u8]]) -> [u8; N] {
    let digest = parts.iter().fold(Sha256::new(), |hasher, part| hasher.chain_update(part)).finalize();
    std::array::from_fn(|at| digest[at])
}

impl fmt::Display for TraceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl fmt::Display for SpanId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", u64::from_be_bytes(self.0))
    }
}
