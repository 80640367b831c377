//! Who gets in, and in what order.

use std::time::{Duration, Instant};

use super::*;

fn short() -> Generation {
    request(noise(0, 2), 1)
}

#[test]
fn what_can_never_run_is_refused_at_once() {
    let rig = Rig::new(Limits::new(64, 1));
    let refusal = |tokens| {
        rig.try_submit(request(tokens, 1), |_| ())
            .err()
            .unwrap()
            .to_string()
    };
    assert!(
        refusal(noise(0, 70)).contains("maximum context length is 64 tokens, but the input has 70")
    );
    assert!(refusal(noise(0, 64)).contains("no room for an answer"));
    assert!(refusal(vec![]).contains("no tokens"));
    assert!(refusal(vec![49152]).contains("49152"));
}

#[test]
fn one_client_can_neither_fill_the_queue_nor_make_another_wait_behind_it() {
    let mut limits = Limits::new(64, 1);
    limits.queue = 20;
    let mut rig = Rig::new(limits);
    let flood: Vec<_> = (0..30).map(|_| rig.try_submit(short(), |_| ())).collect();
    assert!(flood[17].is_ok() && matches!(flood[29], Err(Rejection::QueueFull { .. })));
    let other = rig.try_submit(short(), |caller| caller.client = 1).unwrap();
    (0..2).for_each(|_| _ = rig.step());
    assert_eq!(other.endings().len(), 1);
}

#[test]
fn resumed_requests_go_first_and_start_one_at_a_time() {
    let mut limits = Limits::new(64, 4);
    limits.queue = 0;
    let mut rig = Rig::new(limits);
    let fresh: Vec<_> = (0..4).map(|_| rig.submit(short())).collect();
    assert!(rig.try_submit(short(), |_| ()).is_err());
    let resumed = [1, 2].map(|seed| {
        let mut request = request(noise(seed, 3), 9);
        request.resume = Some(Vec::new());
        rig.submit(request)
    });
    rig.step();
    assert_eq!(
        (
            resumed[0].tokens().len(),
            resumed[1].cached(),
            fresh[0].cached()
        ),
        (1, None, None)
    );
    rig.step();
    assert_eq!(
        (resumed[1].tokens().len(), fresh[0].endings().len()),
        (1, 1)
    );
}

#[test]
fn a_deadline_that_cannot_be_met_is_refused_and_one_that_passes_ends_the_work() {
    let mut rig = Rig::new(Limits::new(8192, 1));
    let within = |time| move |caller: &mut Caller| caller.deadline = Some(Instant::now() + time);
    let hopeless = rig.try_submit(
        request(noise(0, 4000), 4000),
        within(Duration::from_millis(50)),
    );
    assert!(matches!(hopeless, Err(Rejection::Deadline { .. })));

    // A resumed request is admitted whatever its deadline.
    let mut late = short();
    late.resume = Some(Vec::new());
    let late = rig.try_submit(late, within(Duration::ZERO)).unwrap();
    let easy = rig
        .try_submit(short(), within(Duration::from_secs(3600)))
        .unwrap();
    rig.finish();
    assert_eq!(
        *late.events.lock().unwrap(),
        [Event::Failed(Failure::Deadline)]
    );
    assert_eq!(easy.endings(), [FinishReason::Length]);
}
