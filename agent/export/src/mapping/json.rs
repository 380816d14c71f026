//! OTLP JSON as any writer may spell it: defaults left out, numbers quoted or not, enums by number or name.
//!
//! opentelemetry-proto's own reader refuses some of these, and copies every string.

use std::borrow::Cow;
use std::str::FromStr;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Request<'a> {
    pub resource_spans: Option<Vec<Group<'a>>>,
    pub resource_logs: Option<Vec<Group<'a>>>,
    pub resource_metrics: Option<IgnoredAny>,
}

/// The spans or log records of one resource.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Group<'a> {
    pub resource: Option<Record<'a>>,
    #[serde(rename = "scopeSpans", alias = "scopeLogs")]
    pub scopes: Vec<Scope<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Scope<'a> {
    #[serde(rename = "spans", alias = "logRecords")]
    pub records: Vec<Record<'a>>,
}

/// A span, event, link, log record or resource: each has some of these fields.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Record<'a> {
    pub trace_id: Str<'a>,
    pub span_id: Str<'a>,
    pub parent_span_id: Str<'a>,
    pub flags: Scalar<'a>,
    pub name: Str<'a>,
    pub kind: Scalar<'a>,
    pub start_time_unix_nano: Scalar<'a>,
    pub end_time_unix_nano: Scalar<'a>,
    pub time_unix_nano: Scalar<'a>,
    pub attributes: Vec<Pair<'a>>,
    pub events: Vec<Record<'a>>,
    pub links: Vec<Record<'a>>,
    pub status: Option<Status<'a>>,
}

impl<'a> Record<'a> {
    pub fn pairs(&self) -> impl Iterator<Item = (&str, &Any<'a>)> + Clone {
        self.attributes.iter().filter_map(|pair| Some((&*pair.key.0, pair.value.as_ref()?)))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Status<'a> {
    pub code: Scalar<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Pair<'a> {
    key: Str<'a>,
    value: Option<Any<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Any<'a> {
    string_value: Option<Str<'a>>,
    #[serde(rename = "intValue", alias = "doubleValue")]
    number: Scalar<'a>,
    bool_value: Option<bool>,
    array_value: Option<Values<Any<'a>>>,
    kvlist_value: Option<Values<Pair<'a>>>,
}

impl Any<'_> {
    pub fn text(&self) -> Option<&str> {
        Some(&self.string_value.as_ref()?.0)
    }

    /// An array's strings, or the one string.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.array_value.iter().flat_map(|array| &array.values).filter_map(Any::text).chain(self.text())
    }

    pub fn number<T: FromStr>(&self) -> Option<T> {
        self.number.parse()
    }

    pub fn boolean(&self) -> Option<bool> {
        self.bool_value
    }

    /// A string as it stands, and anything else as JSON.
    pub fn to_text(&self) -> Cow<'_, str> {
        self.text().map_or_else(|| self.to_json().to_string().into(), Cow::Borrowed)
    }

    fn to_json(&self) -> Value {
        if let Some(array) = &self.array_value {
            return array.values.iter().map(Any::to_json).collect();
        }
        if let Some(list) = &self.kvlist_value {
            let entry = |pair: &Pair<'_>| (pair.key.0.to_string(), pair.value.as_ref().map(Any::to_json));
            return list.values.iter().map(entry).collect();
        }
        let scalar = self.text().map(Value::from).or(self.bool_value.map(Value::from));
        scalar.or_else(|| self.number().map(Value::Number)).unwrap_or_default()
    }
}

#[derive(Deserialize)]
struct Values<T> {
    #[serde(default = "Vec::new")]
    values: Vec<T>,
}

#[derive(Default, Deserialize)]
pub struct Str<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// A number or an enum's name, quoted or not.
#[derive(Default, Deserialize)]
pub struct Scalar<'a>(#[serde(borrow)] Option<&'a RawValue>);

impl Scalar<'_> {
    pub fn as_str(&self) -> &str {
        self.0.map_or("", |raw| raw.get().trim_matches('"'))
    }

    pub fn parse<T: FromStr>(&self) -> Option<T> {
        self.as_str().parse().ok()
    }
}
