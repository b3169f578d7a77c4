use std::hash::BuildHasher;

use microbeat_dstream::Text;
use proptest::prelude::*;

/// Lengths around the inline limit and the scanner's windows, and every kind of separator.
const ANY: &str = "([ab\0é語🦀,\u{b}\u{a0}]{0,20}[ \t\n\r\u{c}]{0,2}){0,24}";

proptest! {
    #![proptest_config(crate::seeded(1000))]

    #[test]
    fn words_are_those_of_str(line in ANY) {
        // Compared as `Text`, so that stray bytes after a word's end would show.
        let expected: Vec<Text> = line.split_ascii_whitespace().map(Text::from).collect();
        prop_assert_eq!(Text::from(&*line).words().collect::<Vec<_>>(), expected);
    }

    #[test]
    fn pieces_are_those_of_str(line in ANY, letter in "[a,é ]", text in "[ab,é]{0,2}") {
        let whole = Text::from(&*line);
        let letter = letter.chars().next().unwrap();
        prop_assert_eq!(whole.split(letter).collect::<Vec<_>>(), line.split(letter).collect::<Vec<_>>());
        prop_assert_eq!(whole.split(&*text).collect::<Vec<_>>(), line.split(&*text).collect::<Vec<_>>());
    }

    #[test]
    fn comparisons_are_those_of_str(stem in "[a\0é]{0,18}", a in "[ab\0]{0,2}", b in "[ab\0]{0,2}") {
        let a = stem.clone() + &a;
        let b = stem + &b;
        let x = Text::from(&*a);
        let y = Text::from(&*b);
        let hasher = std::hash::RandomState::new();
        prop_assert_eq!(x.as_str(), &*a);
        prop_assert_eq!(x == y, a == b);
        prop_assert_eq!(x.cmp(&y), a.cmp(&b));
        prop_assert_eq!(hasher.hash_one(&x) == hasher.hash_one(&y), a == b);
    }
}

#[test]
fn a_word_can_end_anywhere_in_a_window() {
    for length in 0..600 {
        let line = "x".repeat(length) + " y";
        assert_eq!(
            Text::from(&*line).words().collect::<Vec<_>>(),
            line.split_ascii_whitespace().collect::<Vec<_>>()
        );
    }
}

#[test]
fn clones_outlive_the_original_on_other_threads() {
    let expected = "longer than fifteen bytes";
    let text = Text::from(expected);
    let threads: Vec<_> = std::iter::repeat_n(text, 4)
        .map(|text| std::thread::spawn(move || vec![text; 1000].pop()))
        .collect();
    for thread in threads {
        assert_eq!(thread.join().unwrap().unwrap(), expected);
    }
    assert_eq!(size_of::<Text>(), 16);
}
