//! The HTML report, as a reader sees it in headless Chromium.

use crate::chromium::Browser;
use crate::support::*;
use serde_json::json;

/// A limiter that drifts from 190.2 s on, and is a harmless step off here and there before that.
static DRIFTING: Shared = Shared::new(|folder| {
    let line = "--sm 89 --out out --limiter limiter/exported.onnx --html report.html";
    folder
        .run(&format!("{line} --case longest-call --case noise"))
        .exits(1, &[])
});

fn on_the_page(folder: &Folder, act: impl FnOnce(&Browser)) {
    let browser = Browser::start(folder);
    browser.open(&folder.path("report.html"));
    act(&browser);
    browser.assert_no_console_errors();
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn with_chromium_a_failure_is_explained_plotted_and_playable() {
    // The copy has no excerpts beside it, so all that plays is in the page.
    let folder = DRIFTING.folder();
    std::fs::remove_dir_all(folder.path("out")).unwrap();
    on_the_page(&folder, |browser| {
        let first = browser.text(".failure");
        for words in [
            "What should hold: The decoder's output",
            "Resize",
            "the worst sample",
            "at most 1 LSB",
            "starts in \"longest-call/4096\" at 190.2",
        ] {
            assert!(first.contains(words), "{words:?} is not in: {first}");
        }
        assert!(!browser.text("body").contains("tolerance"));
        let lines = "[...document.querySelector('.failure figure').querySelectorAll('polyline')]";
        let points = browser.get(&format!("{lines}.map(line => line.getAttribute('points'))"));
        assert!(list(&points).len() == 2 && points[0] != points[1]);
        browser.wait_until("[...document.querySelectorAll('audio')].filter(audio => audio.duration >= 1).length >= 3");
    });
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn with_chromium_the_repeat_command_is_copied_and_works_from_another_folder() {
    let folder = Folder::with_pair(SAME_L, "--no-round");
    folder
        .run(&format!("{VERIFY} --case levels --html report.html"))
        .exits(1, &[]);
    on_the_page(&folder, |browser| {
        assert!(
            browser
                .text(".failure")
                .contains("truncates where it should round")
        );
        browser.devtools(
            "Browser.grantPermissions",
            json!({ "permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"] }),
        );
        browser.click("button.copy");
        browser.wait_until("document.querySelector('button.copy').textContent === 'Copied'");
        let copied = browser.get("navigator.clipboard.readText()");
        let arguments = copied
            .as_str()
            .unwrap()
            .strip_prefix("engine-build ")
            .unwrap();
        Folder::new()
            .run(arguments)
            .exits(1, &["FAIL  tail.exact-host"]);
    });
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn with_chromium_the_settings_and_warnings_come_first() {
    let folder = Folder::new();
    folder.ok(&format!(
        "{BRIEF} --no-round --no-tf32 --ceiling=-1dB --html report.html"
    ));
    on_the_page(&folder, |browser| {
        let page = browser.text("body");
        let top = page.split_once("All checks").unwrap().0;
        for words in [
            "quick",
            "-1.00 dBFS",
            "truncate",
            "ONNX Runtime",
            "TF32 cannot be turned off",
        ] {
            assert!(top.contains(words), "{words:?} is not in: {top}");
        }
    });
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn with_chromium_nothing_is_cut_off_or_tiny_on_a_phone() {
    on_the_page(&DRIFTING.folder(), |browser| {
        browser.set_viewport(390, 800);
        browser.get("document.querySelectorAll('details').forEach(details => details.open = true)");
        let boxes = "[...document.querySelectorAll('td, text, pre, audio')].map(part => part.getBoundingClientRect())";
        browser.wait_until(&format!(
            "{boxes}.every(box => box.left >= 0 && box.right <= 390 && box.height >= 13)"
        ));
        assert_eq!(browser.get("document.documentElement.scrollWidth"), 390);
    });
}

#[test]
fn the_page_of_an_encoder_has_no_empty_section_and_no_limiter() {
    let folder = Folder::new();
    folder.ok(&format!("{BRIEF} --kind enc --html report.html"));
    let page = folder.text("report.html");
    assert!(page.contains("encoder.repeatable"));
    assert!(
        ["Quantiser", "Cases", "Ceiling"]
            .iter()
            .all(|word| !page.contains(word))
    );
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn with_chromium_the_header_has_the_scope_and_links_the_cause_first() {
    on_the_page(&DRIFTING.folder(), |browser| {
        let summary = browser.text(".summary");
        for words in [
            "Narrowed to the cases longest-call, noise",
            "exported.onnx",
            "quick suite leaves out",
            "theory gives 6.02 dB",
            "follows from tail.exact-reference",
        ] {
            assert!(summary.contains(words), "{words:?} is not in: {summary}");
        }
        assert_eq!(browser.text(".summary a"), "tail.exact-reference");
        browser.click(".summary li:nth-child(2) a");
        assert!(browser.text(":target").contains("only follows from"));
        // An option that was broken across lines would have two boxes.
        assert_eq!(browser.get("[...document.querySelectorAll('.command span')].every(it => it.getClientRects().length === 1)"), true);
    });
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn with_chromium_what_is_not_finite_says_so_and_every_plot_shows_something() {
    let folder = Folder::with_pair(SAME_L, "--format f32");
    folder.edit("limited.onnx", "limited.onnx", |graph| {
        let last = graph
            .node
            .iter_mut()
            .rfind(|node| node.op_type() == "Mul")
            .unwrap();
        (last.op_type, last.input) = (Some("Sqrt".into()), last.input[..1].into());
    });
    folder
        .run(&format!(
            "{VERIFY} --format f32 --case ragged-lengths --html report.html"
        ))
        .exits(1, &[]);
    on_the_page(&folder, |browser| {
        let page = browser.text("body");
        assert!(
            page.contains("not finite") && !page.contains("4294967295"),
            "{page}"
        );
        let is_drawn =
            "[...plot.querySelectorAll('polyline')].some(line => line.points.length > 1)";
        assert_eq!(
            browser.get(&format!(
                "[...document.querySelectorAll('.failure .plots figure')].every(plot => {is_drawn})"
            )),
            true
        );
    });
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn with_chromium_the_labels_of_24_bit_plots_stay_in_their_figures() {
    let folder = Folder::with_pair(SAME_L, "--format s24 --ceiling 0.5");
    folder
        .run(&format!(
            "{VERIFY} --format s24 --case noise --html report.html"
        ))
        .exits(1, &[]);
    on_the_page(&folder, |browser| {
        let left = |of: &str| format!("{of}.getBoundingClientRect().left");
        let is_inside = format!("{} >= {}", left("label"), left("label.closest('figure')"));
        assert_eq!(
            browser.get(&format!(
                "[...document.querySelectorAll('figure text')].every(label => {is_inside})"
            )),
            true
        );
    });
}

/// The commands on a page, without the program's name.
fn commands(page: &str) -> Vec<String> {
    let plain = page
        .replace("<span>", "")
        .replace("</span>", "")
        .replace("&amp;", "&");
    let starts = plain.split("engine-build ").skip(1);
    let lines = starts.filter_map(|rest| rest.split(['<', '`']).next());
    lines
        .filter(|line| line.contains("--"))
        .map(String::from)
        .collect()
}

#[test]
fn a_repeat_needs_no_file_of_the_users_and_the_note_names_the_folder() {
    let folder = Folder::new();
    folder.tone("mine.wav", 0.1, 20_000, 44_100, 2);
    folder.ok(BRIEF);
    let line = "verify out --ceiling 0.9 --wav mine.wav --gain-db 1 --case sweep --case mine.wav --html report.html";
    folder.run(line).exits(1, &[]);
    let page = folder.text("report.html");
    assert!(page.contains("No engine ran") && page.contains("Skipped: "));
    assert!(
        page.contains("samples differ from the float32 host limiter") && !page.contains("-0.00 ")
    );
    let shown = commands(&page);
    folder.ok(&shown[0]);
    std::fs::remove_file(folder.path("mine.wav")).unwrap();
    Folder::new().run(&shown[1]).exits(1, &["FAIL  tail."]);
}

#[test]
fn the_repeat_of_a_quiet_case_adds_no_failure() {
    let folder = Folder::new();
    folder.ok(BRIEF);
    folder.tone("quiet.wav", 0.3, 20_000, 44_100, 2);
    let line =
        "verify out --no-round --wav quiet.wav --case quiet.wav --case sweep --html report.html";
    folder.run(line).exits(1, &["PASS  tail.engaged"]);
    let shown = commands(&folder.text("report.html"));
    let repeats = Vec::from_iter(
        shown
            .iter()
            .filter(|it| it.starts_with("verify /") && it.contains("--case=quiet.wav")),
    );
    assert!(!repeats.is_empty(), "{shown:?}");
    for line in repeats {
        folder.run(line).exits(1, &["PASS  tail.engaged"]);
    }
}

#[test]
fn a_run_that_cannot_start_leaves_its_page() {
    let rows = [
        (
            "--model missing.onnx --sample-rate 24000 --out out",
            "missing.onnx",
        ),
        ("--out out --gain-db 6", "--gain-db"),
        ("verify --limited a.onnx", "--limited needs --noclip"),
    ];
    each(rows, |(start, cause)| {
        let (folder, line) = (Folder::new(), format!("{start} --html out/report.html"));
        folder.run(&line).exits(2, &[cause]);
        let page = folder.text("out/report.html");
        assert!(page.contains(cause) && !page.contains("<dd></dd>") && !page.contains("Files"));
        assert_eq!(commands(&page), [line]);
        folder.ok(&format!("{BRIEF} --kind enc"));
    });
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn with_chromium_one_excerpt_plays_at_a_time_and_every_failure_leads_to_a_command() {
    on_the_page(&DRIFTING.folder(), |browser| {
        let leads = "it => it.querySelector('.command') || document.getElementById(it.querySelector('a').hash.slice(1)).querySelector('.command')";
        assert_eq!(
            browser.get(&format!(
                "[...document.querySelectorAll('.failure')].every({leads})"
            )),
            true
        );
        browser.click("h1");
        let players = "[...document.querySelectorAll('audio')].slice(0, 2)";
        for (at, paused) in [(0, "false,true"), (1, "true,false")] {
            browser.get(&format!(
                "Object.assign({players}[{at}], {{ loop: true }}).play()"
            ));
            browser.wait_until(&format!(
                "{players}.map(it => it.paused).join() === '{paused}'"
            ));
        }
    });
}
