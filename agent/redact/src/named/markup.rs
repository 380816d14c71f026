//! Secrets that are the text of an XML element.

use std::ops::Range;

use super::ends::argument;
use super::name::Certainty;
use super::value::Place;
use crate::text::{head, last_line, offset, skip_space};

/// Whether the name is that of an element, or the value of its `name` or `key` attribute.
pub fn is_in_tag(before: &str) -> bool {
    let Some((_, tag)) = last_line(before).rsplit_once('<') else { return false };
    let is_prefix = tag.ends_with(':') && !tag.contains([' ', '/']);
    tag.is_empty() || is_prefix || !tag.contains('>') && (tag.ends_with("name=\"") || tag.ends_with("key=\""))
}

pub fn element_text(place: Place<'_>, after_name: &str) -> Option<Range<usize>> {
    let content = &after_name[head(after_name).find('>')? + 1..];
    let (value, end) = match skip_space(content).strip_prefix("<![CDATA[") {
        Some(value) => (value, "]]>"),
        None => (skip_space(content), "<"),
    };
    // Without an end tag it may be a placeholder in a usage line, or a generic type.
    let Some((start, _)) =
        head(value).split_once(end).filter(|(_, rest)| end != "<" || rest.starts_with('/'))
    else {
        return argument(place.text, content, |word| place.name.at_most(Certainty::Likely).is_secret(word));
    };
    let at = offset(place.text, value);
    place.name.is_secret(start.trim_end()).then(|| at..at + start.trim_end().len())
}
