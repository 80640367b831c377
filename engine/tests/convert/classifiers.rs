//! Classification heads, and vocab.txt. Real models meet their references in tests/clients.

use drover_engine::{Cpu, Model};

use super::{refusals::assert_says, *};

fn classifier(outputs: usize, fields: Value) -> Result<Gguf, Error> {
    let class = json!({"architectures": ["BertForSequenceClassification"]});
    let mut checkpoint = Checkpoint::bert()
        .with("config", class)
        .with("config", fields);
    checkpoint.add("classifier.weight", &[outputs, 32]);
    checkpoint.to(Preset::F16)
}

fn labels(outputs: usize, fields: Value) -> Vec<String> {
    let file = classifier(outputs, fields).unwrap();
    let model = Model::load(&file, &Cpu::new(1, None).unwrap()).unwrap();
    assert_eq!(model.ranks(), outputs == 1);
    model.classifier().unwrap().labels().to_vec()
}

#[test]
fn labels_are_in_the_order_of_their_ids_and_may_be_numbers_or_unnamed() {
    let by_id: Value = (0..12).map(|id| (id.to_string(), json!(id * 2))).collect();
    let expected = Vec::from_iter((0..12).map(|id| (id * 2).to_string()));
    assert_eq!(labels(12, json!({"id2label": by_id})), expected);
    assert_eq!(labels(2, json!({})), ["LABEL_0", "LABEL_1"]);
    assert_eq!(labels(1, json!({"id2label": {"0": "toxic"}})), ["toxic"]);
}

#[test]
fn a_head_that_its_configuration_does_not_describe_is_refused() {
    for (fields, cause) in [
        (json!({"id2label": {"0": "a", "2": "c"}}), "no label 1"),
        (json!({"id2label": {"0": "a"}}), "classifier.weight"),
        (json!({"problem_type": "ordinal"}), "ordinal"),
    ] {
        assert_says(classifier(2, fields), cause);
    }
}

fn with_word_list(words: &str, settings: Value) -> Result<Gguf, Error> {
    let mut checkpoint = Checkpoint::bert().with("tokenizer_config", settings);
    checkpoint.files.remove("tokenizer");
    let folder = checkpoint.saved();
    fs::write(folder.path().join("vocab.txt"), words).unwrap();
    converted(folder.path(), &options(Preset::F16))
}

#[test]
fn vocab_txt_gives_the_same_file_as_tokenizer_json() {
    let expected = Checkpoint::bert().to(Preset::F16).unwrap();
    let words = "[UNK]\n[CLS]\n[SEP]\na\n##a\nA\n#\n";
    for saved in [words, words.trim(), &words.replace('\n', "\r\n")] {
        let file = with_word_list(saved, json!({})).unwrap();
        assert_eq!(file.sha256().unwrap(), expected.sha256().unwrap());
    }
    assert_says(with_word_list(&words.repeat(2), json!({})), "14 tokens");
    let japanese = json!({"tokenizer_class": "BertJapaneseTokenizer"});
    assert_says(with_word_list(words, japanese), "BertJapaneseTokenizer");
}

#[test]
fn the_problem_type_says_how_logits_are_read() {
    let logits = [3f32.ln(), -(9f32.ln())];
    for (kind, expected, confidence) in [
        (
            "single_label_classification",
            [27.0 / 28.0, 1.0 / 28.0],
            Some(27.0 / 28.0),
        ),
        ("multi_label_classification", [0.75, 0.1], Some(0.75)),
        ("regression", logits.map(f64::from), None),
    ] {
        let file = classifier(2, json!({"problem_type": kind})).unwrap();
        let model = Model::load(&file, &Cpu::new(1, None).unwrap()).unwrap();
        let head = model.classifier().unwrap();
        let found = head.probabilities(&logits);
        let rounded = |value: f64| (value * 1e5).round();
        assert_eq!([found[0], found[1]].map(rounded), expected.map(rounded));
        assert_eq!(
            head.confidence(&found).map(rounded),
            confidence.map(rounded)
        );
    }
}
