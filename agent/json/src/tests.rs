//! The reader, held to serde_json.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::{Json, JsonReader, Piece, Str, Tape, text};

fn any_text() -> impl Strategy<Value = String> {
    let characters = ['a', 'n', 'u', ' ', '"', '\\', '/', '\n', '\x01', 'é', '😀', '}'];
    prop::collection::vec(prop::sample::select(characters.to_vec()), 0..90).prop_map(String::from_iter)
}

fn any_value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(json!(null)),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any_text().prop_map(Value::from)
    ];
    leaf.prop_recursive(3, 16, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((any_text(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

fn to_value(json: Json<'_>) -> Value {
    if json.is_object() {
        json.fields().map(|(key, value)| (Str::new(key).decode(), to_value(value))).collect()
    } else if json.is_array() {
        json.items().map(to_value).collect()
    } else if json.is_string() {
        json.str().decode().into()
    } else {
        json.bool().map(Value::from).or(json.i64().map(Value::from)).unwrap_or_default()
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_value_reads_as_serde_wrote_it(value in any_value()) {
        let text = format!("{value:#} ");
        prop_assert_eq!(to_value(Tape::default().parse(text.as_bytes(), 8).unwrap()), value);
    }

    #[test]
    fn lists_come_apart_at_any_split(items in prop::collection::vec(any_value(), 0..4), other in any_value(), size in 1..100usize) {
        let document = |items: &[Value]| json!({"a": other, "list": items, "outer": {"inner": items, "list": [1]}, "z": other});
        let text = format!("{0:#}\n{0}", document(&items));
        let (mut reader, mut got) = (JsonReader::new(&["list", "outer.inner"], 1 << 20, 8), Vec::new());
        for piece in text.as_bytes().chunks(size) {
            reader.feed(piece, &mut |(Piece::Item(_, value) | Piece::Document(value))| got.push(to_value(value))).unwrap();
        }
        let once = [&items[..], &items[..], &[document(&[])]].concat();
        prop_assert_eq!(got, [&once[..], &once[..]].concat());
        prop_assert!(reader.is_idle());
    }

    #[test]
    fn a_star_stands_for_any_key_or_element(items in prop::collection::vec(any_value(), 0..4), other in any_value(), size in 1..100usize) {
        let document = |items: &[Value]| json!({
            "a": [items, null, items],
            "b": [{"hits": {"hits": items, "other": [other]}}, ["hits", {"hits": [1]}]],
            "c": {"x": items, "y": items},
        });
        let (mut reader, mut got) = (JsonReader::new(&["a.*", "b.*.hits.hits", "c.*"], 1 << 20, 12), Vec::new());
        for piece in document(&items).to_string().as_bytes().chunks(size) {
            reader.feed(piece, &mut |(Piece::Item(_, value) | Piece::Document(value))| got.push(to_value(value))).unwrap();
        }
        prop_assert_eq!(got, [&[&items[..]; 5].concat()[..], &[document(&[])]].concat());
    }

    #[test]
    fn text_has_one_normal_spelling(text in any_text()) {
        let escaped = |text: &str| Value::from(text).to_string().as_bytes()[1..].split_last().unwrap().1.to_vec();
        let (short, long) = (escaped(&text), text.encode_utf16().map(|unit| format!("\\u{unit:04X}")).collect::<String>());
        let normal = Str::new(&short).normal();
        prop_assert_eq!(&normal, &Str::new(long.as_bytes()).normal());
        prop_assert_eq!(normal.1, text.len());
        prop_assert_eq!(text::trim(&normal.0), &*Str::new(&escaped(text.trim())).normal().0.into_owned());
    }
}

#[test]
fn half_a_surrogate_pair_is_one_bad_character() {
    assert_eq!(Str::new(br"a\ud83d\n\ude00\uZZ").decode(), "a\u{fffd}\n\u{fffd}\u{fffd}ZZ");
}
