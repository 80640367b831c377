use drover_proto::v1::{
    Chat, Labels, Message, OutputFormat, Tool, ToolCallDelta, output_format::Kind,
};

use super::*;

fn policy(set: impl FnOnce(&mut Policy)) -> Option<Arc<Policy>> {
    let mut policy = Policy::default();
    set(&mut policy);
    Some(Arc::new(policy))
}

fn plain(policy: Option<Arc<Policy>>, choices: usize) -> Review {
    Review::new(policy, &GenerateRequest::default(), choices)
}

fn delta(text: &str, probability: f64) -> Delta {
    Delta {
        text: text.into(),
        log_confidence: probability.ln(),
        ..Delta::default()
    }
}

fn rule(mut review: Review, text: &str) -> Option<Trigger> {
    for character in text.chars() {
        review.add(0, &delta(&character.to_string(), 1.0));
    }
    review.finish(0, Reason::Stop);
    review.verdict().failed_rule
}

fn asking_for(kind: Kind) -> GenerateRequest {
    GenerateRequest {
        format: Some(OutputFormat { kind: Some(kind) }),
        ..GenerateRequest::default()
    }
}

#[test]
fn without_rules_only_a_cut_fails() {
    assert_eq!(rule(plain(None, 1), ""), None);
    let mut review = plain(None, 2);
    review.finish(0, Reason::Stop);
    review.finish(1, Reason::Length);
    assert_eq!(review.verdict().failed_rule, Some(Trigger::Length));
}

#[test]
fn labels_and_patterns_see_the_trimmed_text() {
    let labels = policy(|rules| rules.labels = vec!["yes".into(), "no".into()]);
    assert_eq!(rule(plain(labels.clone(), 1), " yes\n"), None);
    assert_eq!(rule(plain(labels, 1), "yes."), Some(Trigger::Labels));
    let pattern = policy(|rules| rules.pattern = r"^\d{2}".parse().ok());
    assert_eq!(rule(plain(pattern.clone(), 1), " 42 apples"), None);
    assert_eq!(rule(plain(pattern, 1), "a 42"), Some(Trigger::Pattern));
}

#[test]
fn confidence_is_the_product_over_the_least_sure_choice() {
    for (least, expected) in [(0.39, None), (0.41, Some(Trigger::Confidence))] {
        let mut review = plain(policy(|rules| rules.min_confidence = Some(least)), 2);
        for (choice, probability) in [(0, 0.9), (1, 0.5), (1, 1.0), (1, 0.8)] {
            review.add(choice, &delta("a", probability));
        }
        let verdict = review.verdict();
        assert!((verdict.confidence.unwrap() - 0.4).abs() < 1e-12);
        assert_eq!(verdict.failed_rule, expected);
    }
}

#[test]
fn a_stop_string_can_break_a_format() {
    let mut request = asking_for(Kind::JsonSchema(r#"{"type":"object"}"#.into()));
    request.stop = vec![",".into()];
    let review = || Review::new(None, &request, 1);
    assert_eq!(rule(review(), r#"{"a": 1}"#), None);
    assert_eq!(rule(review(), r#"{"a": 1"#), Some(Trigger::Schema));
}

#[test]
fn an_upstreams_format_is_checked_and_its_confidence_is_unknown() {
    let rules = policy(|rules| rules.min_confidence = Some(1.0));
    let labels = vec!["12".to_owned()];
    for kind in [
        Kind::Choice(Labels { labels }),
        Kind::Regex("1|12".into()),
        Kind::JsonSchema(r#"{"maximum": 99}"#.into()),
    ] {
        let review = || Review::for_upstream(rules.clone(), &asking_for(kind.clone()), 1);
        assert_eq!(review().verdict().confidence, None);
        assert_eq!(rule(review(), "12"), None);
        assert_eq!(rule(review(), "123"), Some(Trigger::Schema));
    }
}

#[test]
fn a_tool_call_needs_whole_arguments_and_no_label() {
    for (arguments, expected) in [("{}", None), ("{", Some(Trigger::Schema))] {
        let rules = policy(|rules| rules.labels = vec!["yes".into()]);
        let mut review = Review::for_upstream(rules, &GenerateRequest::default(), 1);
        let mut call = Delta::default();
        call.tool_calls.push(ToolCallDelta {
            arguments: arguments.into(),
            ..ToolCallDelta::default()
        });
        review.add(0, &call);
        assert_eq!(rule(review, ""), expected);
    }
}

#[test]
fn a_workers_json_is_checked_with_the_start_that_the_client_gave_it() {
    let mut request = asking_for(Kind::JsonSchema(r#"{"uniqueItems": true}"#.into()));
    for (begun, good, bad) in [
        ("", "[1, 2]", "[1, 1]"),
        ("[1, ", "2]", "1]"),
        ("<think>Hm.</think>\n\n[1, ", "2]", "1]"),
        ("Here it is: ", "[1, 2]", "[1, 1]"),
    ] {
        let mut chat = Chat::default();
        chat.messages.push(Message {
            role: "assistant".into(),
            content: Some(begun.into()),
            ..Message::default()
        });
        request.prompt = Some(Prompt::Chat(chat));
        let review = || Review::new(None, &request, 1);
        assert_eq!(rule(review(), good), None);
        assert_eq!(rule(review(), bad), Some(Trigger::Schema));
    }
}

#[test]
fn each_call_of_a_tool_is_checked_whole() {
    let tool = |name: &str, strict| Tool {
        name: name.into(),
        parameters_json: r#"{"not": {"required": ["a"]}}"#.into(),
        strict,
        ..Tool::default()
    };
    let request = GenerateRequest {
        prompt: Some(Prompt::Chat(Chat {
            tools: vec![tool("strict", true), tool("lax", false)],
            ..Chat::default()
        })),
        ..GenerateRequest::default()
    };
    for (calls, expected) in [
        ([("strict", 'b'), ("lax", 'b')], None),
        ([("lax", 'a'), ("strict", 'b')], Some(Trigger::Schema)),
        ([("strict", 'b'), ("strict", 'a')], Some(Trigger::Schema)),
    ] {
        let mut review = Review::new(None, &request, 1);
        for (name, key) in calls {
            for (name, arguments) in [(Some(name), "{".into()), (None, format!("\"{key}\": 1}}"))] {
                let mut delta = Delta::default();
                delta.tool_calls.push(ToolCallDelta {
                    name: name.map(String::from),
                    arguments,
                    ..ToolCallDelta::default()
                });
                review.add(0, &delta);
            }
        }
        assert_eq!(rule(review, ""), expected);
    }
}
