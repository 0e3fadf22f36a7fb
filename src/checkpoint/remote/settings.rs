//! A target's URL and options, and which place they name.

use std::error::Error;

use object_store::aws::AmazonS3ConfigKey;
use object_store::azure::AzureConfigKey;
use object_store::gcp::GoogleConfigKey;
use object_store::{ClientConfigKey, ObjectStoreScheme};
use url::{Position, Url};

pub(in crate::checkpoint) struct Settings {
    pub(super) url: Url,
    scheme: ObjectStoreScheme,
    /// Under their full names. A later one overrides an earlier one.
    pub(super) options: Vec<(String, String)>,
}

impl Settings {
    /// Options that this kind of store does not know are ignored.
    pub(in crate::checkpoint) fn lenient(
        url: &str,
        options: impl IntoIterator<Item = (impl AsRef<str>, impl Into<String>)>,
    ) -> Result<Self, Box<dyn Error>> {
        let mut settings = Self::of(url)?;
        options.into_iter().for_each(|(key, value)| _ = settings.add(key.as_ref(), value.into()));
        Ok(settings)
    }

    /// The variables of this kind of store come first. The cloud's other tools have variables with the same prefix, so
    /// only an unknown option is an error.
    pub(in crate::checkpoint) fn strict(url: &str, options: &[(&str, &str)]) -> Result<Self, Box<dyn Error>> {
        let mut settings = Self::of(url)?;
        let prefix = match settings.scheme {
            ObjectStoreScheme::AmazonS3 => Some("AWS_"),
            ObjectStoreScheme::MicrosoftAzure => Some("AZURE_"),
            ObjectStoreScheme::GoogleCloudStorage => Some("GOOGLE_"),
            _ => None,
        };
        let variables =
            std::env::vars_os().filter_map(|(key, value)| key.into_string().ok().zip(value.into_string().ok()));
        for (key, value) in variables.filter(|(key, _)| prefix.is_some_and(|prefix| key.starts_with(prefix))) {
            settings.add(&key, value);
        }
        // `object_store` prefers this variable to a plain endpoint, in whichever order they are given.
        if options.iter().any(|(key, _)| settings.full_name(key).as_deref() == Some("aws_endpoint")) {
            settings.options.retain(|(key, _)| key != "aws_endpoint_url_s3");
        }
        if let Some((key, _)) = options.iter().find(|(key, value)| !settings.add(key, value.to_string())) {
            return Err(format!("`{key}` is not an option for {}:// URLs", settings.url.scheme()).into());
        }
        // `object_store` would fail every request with only "builder error".
        let is_plain = settings.endpoint().unwrap_or(settings.url.as_str()).starts_with("http://");
        if is_plain && settings.value_of("allow_http").or(settings.value_of("azure_storage_use_emulator")).is_none() {
            return Err("an http:// server is not encrypted: to use it, set the option `allow_http` to `true`".into());
        }
        Ok(settings)
    }

    /// The URL for messages. A password or query may hold a secret, and so may a user's name. In Azure's URLs that
    /// is the container.
    pub(super) fn shown(&self) -> String {
        let has_container = self.scheme == ObjectStoreScheme::MicrosoftAzure && !self.url.username().is_empty();
        let container = if has_container { format!("{}@", self.url.username()) } else { String::new() };
        let place = self.url[Position::BeforeHost..Position::AfterPath].trim_end_matches('/');
        format!("{}://{container}{place}", self.url.scheme())
    }

    /// It differs between any two places that may hold different objects, and not between usual spellings of one.
    pub(super) fn identity(&self) -> String {
        // A URL with a container before its host names the account too.
        let account = self.value_of("azure_storage_account_name").filter(|_| self.url.username().is_empty());
        let switches = ["azure_storage_use_emulator", "azure_use_fabric_endpoint"].map(|name| self.value_of(name));
        format!("{:?}", (self.shown(), self.url.username(), self.endpoint(), account, switches))
    }

    fn endpoint(&self) -> Option<&str> {
        let names = ["aws_endpoint_url_s3", "aws_endpoint", "azure_storage_endpoint", "google_base_url"];
        names.into_iter().find_map(|name| self.value_of(name)).map(|endpoint| endpoint.trim_end_matches('/'))
    }

    /// `None` if the option is not set, or is false.
    fn value_of(&self, full_name: &str) -> Option<&str> {
        let (_, value) = self.options.iter().rfind(|(key, _)| key == full_name)?;
        Some(value.as_str()).filter(|value| !value.eq_ignore_ascii_case("false"))
    }

    fn of(url: &str) -> Result<Self, Box<dyn Error>> {
        let url = Url::parse(url)?;
        let scheme = match url.scheme() {
            "file" => ObjectStoreScheme::Local,
            _ => ObjectStoreScheme::parse(&url)?.0,
        };
        Ok(Self { url, scheme, options: Vec::new() })
    }

    /// Says whether the option is known.
    fn add(&mut self, key: &str, value: String) -> bool {
        self.full_name(key).map(|key| self.options.push((key, value))).is_some()
    }

    fn full_name(&self, key: &str) -> Option<String> {
        fn parsed<K: std::str::FromStr + AsRef<str>>(key: &str) -> Option<String> {
            key.to_ascii_lowercase().parse::<K>().ok().map(|key| key.as_ref().to_owned())
        }
        match self.scheme {
            ObjectStoreScheme::AmazonS3 => parsed::<AmazonS3ConfigKey>(key),
            ObjectStoreScheme::MicrosoftAzure => parsed::<AzureConfigKey>(key),
            ObjectStoreScheme::GoogleCloudStorage => parsed::<GoogleConfigKey>(key),
            ObjectStoreScheme::Http => parsed::<ClientConfigKey>(key),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_choosing_another_place_gives_another_identity() {
        let places = [
            ("s3://bucket/a", "region", "one"),
            ("s3://bucket/b", "region", "one"),
            ("s3://bucket/a", "endpoint", "one"),
            ("s3://bucket/a", "AWS_ENDPOINT_URL", "two"),
            ("s3://bucket/a", "AWS_ENDPOINT_URL_S3", "three"),
            ("abfss://one@account.dfs.core.windows.net/a", "timeout", "1s"),
            ("abfss://two@account.dfs.core.windows.net/a", "timeout", "1s"),
            ("az://bucket/a", "timeout", "1s"),
            ("az://bucket/a", "account_name", "one"),
            ("az://bucket/a", "endpoint", "one"),
            ("az://bucket/a", "use_emulator", "true"),
            ("az://bucket/a", "use_fabric_endpoint", "true"),
            ("gs://bucket/a", "timeout", "1s"),
            ("gs://bucket/a", "base_url", "one"),
        ];
        let identity = |(url, key, value)| Settings::lenient(url, [(key, value)]).unwrap().identity();
        assert_eq!(std::collections::BTreeSet::from(places.map(identity)).len(), places.len());
        assert_eq!(identity(places[2]), identity(("s3://bucket/a/", "AWS_ENDPOINT_URL_S3", "one/")));
        assert_eq!(identity(places[5]), identity((places[5].0, "account_name", "account")));
        assert_eq!(identity(places[7]), identity((places[7].0, "use_emulator", "false")));
    }

    #[test]
    fn an_option_means_the_same_under_its_full_name() {
        let urls = ["s3://bucket", "az://bucket", "gs://bucket", "https://host"];
        let keys = ["allow_http", "timeout", "token", "endpoint", "sse_kms_key_id", "sas_key", "service_account"];
        for (settings, key) in urls.into_iter().flat_map(|url| keys.map(|key| (Settings::of(url).unwrap(), key))) {
            assert_eq!(settings.full_name(key).and_then(|name| settings.full_name(&name)), settings.full_name(key));
        }
    }
}
