//! What the runtime says of its own readiness.

use criscope_base::text;

use super::messages::StatusResponse;

const REASON_LIMIT: usize = 500;

/// The conditions that kubelet needs before it calls a node Ready. A runtime may report others, which are warnings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readiness {
    Runtime,
    Network,
}

impl Readiness {
    pub const ALL: [Self; 2] = [Self::Runtime, Self::Network];

    pub fn name(self) -> &'static str {
        match self {
            Self::Runtime => "RuntimeReady",
            Self::Network => "NetworkReady",
        }
    }
}

impl StatusResponse {
    /// If the runtime reports the condition as false: one line, in the form that kubelet puts on the Node.
    pub fn why_not(&self, readiness: Readiness) -> Option<String> {
        let name = readiness.name();
        let conditions = &self.status.as_ref()?.conditions;
        let unmet = conditions
            .iter()
            .find(|condition| condition.r#type == name && !condition.status)?;
        let line = format!(
            "{name}=false reason:{} message:{}",
            unmet.reason, unmet.message
        );
        // A network's error can quote its configuration, with the token of its agent.
        let line = super::redact_values([], &line);
        Some(text::one_line(&line, REASON_LIMIT))
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::cri::{RuntimeCondition, RuntimeStatus};
    use crate::wire::delimited;

    #[test]
    fn a_reason_shows_no_credential() {
        let conditions = vec![RuntimeCondition {
            r#type: "NetworkReady".into(),
            status: false,
            reason: "NetworkPluginNotReady".into(),
            message: r#"bad config {"token":"hunter2"}"#.into(),
        }];
        let said = StatusResponse {
            status: Some(RuntimeStatus { conditions }),
            ..StatusResponse::default()
        };
        assert_eq!(
            said.why_not(Readiness::Network).unwrap(),
            r#"NetworkReady=false reason:NetworkPluginNotReady message:bad config {"token":"[redacted]"}"#
        );
    }

    #[test]
    fn only_a_condition_that_is_reported_false_has_a_reason() {
        let holds = [delimited(1, b"RuntimeReady"), vec![2 << 3, 1]].concat();
        let fails = [
            delimited(1, b"NetworkReady"),
            delimited(3, b"NoPlugin"),
            delimited(4, b"no\nconfig"),
        ]
        .concat();
        let wire = delimited(1, &[delimited(1, &holds), delimited(1, &fails)].concat());
        let status = StatusResponse::decode(&wire[..]).unwrap();

        assert_eq!(status.why_not(Readiness::Runtime), None);
        assert_eq!(
            status.why_not(Readiness::Network).unwrap(),
            "NetworkReady=false reason:NoPlugin message:no config"
        );
        assert_eq!(StatusResponse::default().why_not(Readiness::Network), None);
    }
}
