//! Which statements are searches, and what their spans say.

use overhear_model::leaf::{LeafKind, names};
use overhear_model::search::VectorPrint;
use proptest::prelude::*;

use super::leaves;
use super::postgres::{TEXT, bare, columns, done, execute, login, message, parse, row, rows};
use crate::support::conversation::config;
use crate::support::leaves::Finished;
use crate::support::{Session, turns};

const VECTOR: [f32; 3] = [0.25, -0.1, 3e-5];
const LITERAL: &str = "[0.25, -0.1,3e-05]";

/// `$v` stands for the vector's literal.
fn run(sql: &str, binary: bool, parameters: &[&[u8]]) -> Finished {
    let request =
        [parse("", &sql.replace("$v", LITERAL)), execute("", binary, parameters), bare("S")].concat();
    let script = [login(), turns([&request, &[bare("12"), rows(2), bare("Z")].concat()])].concat();
    Session::with_effects().play(&script, usize::MAX).leaves().remove(0)
}

/// Its name and limit, and whether it has the vector.
fn search(found: &Finished) -> (&str, String, bool) {
    let top_k = found.leaf.get(names::TOP_K).map(ToString::to_string).unwrap_or_default();
    (&found.leaf.name, top_k, found.asked.vectors == [VectorPrint::new(VECTOR).unwrap()])
}

#[test]
fn a_search_is_found_however_it_is_written() {
    let statements = [
        "SELECT * FROM items ORDER BY embedding <-> '$v' LIMIT 5;",
        "select id from public.\"items\" i order by (i.e::halfvec(3) <#> $1::halfvec(3)) asc limit $2::INTEGER",
        "SELECT items.id AS items_id, items.e <=> $1 AS distance FROM items JOIN sets ON sets.id = items.set \
         WHERE sets.name = 'ORDER BY' ORDER BY distance ASC LIMIT 5",
        "SELECT 1 - (c.e <=> $1) similarity FROM docs d, Items AS c ORDER BY \"similarity\" DESC FETCH FIRST 5 ROWS ONLY",
        "SELECT id, cosine_distance(e, ARRAY$v::vector) FROM items ORDER BY 2, id LIMIT (5) OFFSET 9",
        "WITH near AS MATERIALIZED (SELECT id, e <+> $1 AS d FROM items ORDER BY d LIMIT 5) \
         SELECT * FROM near ORDER BY d + 0",
        "SELECT * FROM (SELECT *, e <=> $1 AS d FROM items) s /* LIMIT 1 */ ORDER BY s.d LIMIT 5",
    ];
    for sql in statements {
        let found = run(sql, false, &[LITERAL.as_bytes(), b"5"]);
        assert_eq!(search(&found), ("retrieval items", "5".into(), true), "{sql}");
    }
}

#[test]
fn other_uses_of_a_distance_are_plain_queries() {
    let statements = [
        "SELECT * FROM places ORDER BY geom <-> 'POINT(1 2)' LIMIT 5",
        "SELECT e <=> '$v' AS d FROM items ORDER BY id",
        "SELECT rank() OVER (ORDER BY e <=> '$v') FROM items",
        "SELECT $q$ ORDER BY e <=> 1 $q$, E'\\' ORDER BY e <=> 1' FROM items -- ORDER BY e <=> 1",
        "EXPLAIN SELECT * FROM items ORDER BY e <=> '$v'",
        "SELECT * FROM items ORDER BY e <=> '$v'; SELECT 1",
    ];
    for sql in statements {
        assert_eq!(run(sql, false, &[]).leaf.kind, LeafKind::Query, "{sql}");
    }
}

#[test]
fn what_a_statement_does_not_settle_is_absent() {
    let found =
        run("SELECT * FROM a JOIN b USING (id) ORDER BY e <=> (SELECT e FROM c) LIMIT 2 * 5", false, &[]);
    assert_eq!(search(&found), ("retrieval", String::new(), false));
}

#[test]
fn a_binary_vector_has_the_same_print() {
    let own = [vec![0, 3, 0, 0], VECTOR.iter().flat_map(|value| value.to_be_bytes()).collect()].concat();
    let elements =
        VECTOR.iter().flat_map(|&value| [&8u32.to_be_bytes()[..], &f64::from(value).to_be_bytes()].concat());
    let array: Vec<u8> =
        [1u32, 0, 701, 3, 1].iter().flat_map(|word| word.to_be_bytes()).chain(elements).collect();
    for vector in [own, array] {
        let found =
            run("SELECT * FROM items ORDER BY e <-> $1 LIMIT $2", true, &[&vector, &7u64.to_be_bytes()]);
        assert_eq!(search(&found), ("retrieval items", "7".into(), true));
    }
}

#[test]
fn rows_are_documents_by_the_columns_of_an_earlier_description() {
    let described =
        columns(&[("id", 23), ("title", TEXT), ("content", TEXT), ("e", 16_400), ("distance", 701)]);
    let fields = [&7u32.to_be_bytes()[..], b"A longer title", b"The text", &[0; 9], &0.5f64.to_be_bytes()];
    let script = turns([
        &[
            parse("s", "SELECT *, e <=> $1 distance FROM t ORDER BY distance"),
            message(b'D', "Ss\0"),
            bare("S"),
        ]
        .concat(),
        &[bare("1"), described, bare("Z")].concat(),
        &[execute("s", true, &[]), bare("S")].concat(),
        &[bare("2"), row(&fields), done("SELECT 1"), bare("Z")].concat(),
    ]);
    let found = leaves(&[login(), script].concat()).remove(0);
    assert_eq!(found.outline(), "retrieval t 1");
    assert_eq!(found.call.clues.trail.unwrap().documents[0].0, "The text");
    let document = found.leaf.content.unwrap().documents.remove(0);
    assert_eq!(
        (&*document.id.unwrap().0, document.score, &*document.text.unwrap().0),
        ("7", Some(0.5), "The text")
    );
}

proptest! {
    #![proptest_config(config(500))]

    #[test]
    fn no_statement_puts_a_literal_in_a_name(words in prop::collection::vec(prop::sample::select(&[
        "SELECT", "FROM", "t", "JOIN", "ORDER BY", "e <=> $1", "d", "AS", "LIMIT", "1", "$0", "(", ")", ",", ".",
        "'secret'", "$$secret$$", "\"secret text\"", "E'\\", "[1", "]", "FETCH", "ONLY", "--", "/*",
    ][..]), 0..24)) {
        let found = run(&format!("SELECT {} ORDER BY e <=> $1", words.join(" ")), false, &[]);
        let exported = format!("{:?}", found.leaf);
        // A stray quote turns the inside of a literal out.
        prop_assert!(!exported.contains("secret") || words.contains(&"E'\\"));
    }
}
