//! YAML as Helm and kubectl read it.

use serde::de::DeserializeOwned;
use serde_saphyr::DuplicateKeyPolicy;

/// Every document in `text`. Of a key that is given twice, the last counts. An error quotes none of the text, which may
/// have secrets in it.
pub fn documents<T: DeserializeOwned>(mut text: &[u8]) -> Result<Vec<T>, serde_saphyr::Error> {
    let options = serde_saphyr::options! { with_snippet: false, duplicate_keys: DuplicateKeyPolicy::LastWins };
    serde_saphyr::read_with_options(&mut text, options).collect()
}
