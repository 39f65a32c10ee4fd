//! The fuzzer's way in.

use std::path::Path;

use super::{Service, environment_file, quote_setting, service_settings, words};

/// A text, as a unit file, as a file of variables for its commands, and as a path to put into a unit of ours.
pub fn unit(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let service = Service {
        environment: environment_file(&text).into_iter().collect(),
        ..Service::default()
    };
    for (key, value) in service_settings(&text) {
        assert!(!key.contains(['\n', '=']) && !value.contains('\n'));
        let arguments = service.expand(&value);
        assert!(value.contains('$') || arguments == words(&value));
    }
    if let Ok(quoted) = quote_setting(Path::new(&*text)) {
        let settings = service_settings(&format!("[Service]\nKey={quoted}\nNext=1"));
        assert_eq!(words(&settings[0].1), [text.replace('%', "%%")]);
        assert_eq!(settings.len(), 2);
    }
}
