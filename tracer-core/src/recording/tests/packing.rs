//! A recording after what people, tools and power cuts do to files.

use std::io::Read;

use super::{error, gzip, read, recording};

fn text() -> String {
    let mut text = String::new();
    flate2::bufread::MultiGzDecoder::new(&recording()[..]).read_to_string(&mut text).unwrap();
    text
}

fn with_zeroes(bytes: &[u8]) -> Vec<u8> {
    [bytes, &[0; 8192]].concat()
}

#[test]
fn it_reads_the_same_however_it_is_packed() {
    let text = text();
    let pretty = text.lines().map(|line| format!("{:#}\n", line.parse::<serde_json::Value>().unwrap()));
    let forms: [(&str, Vec<u8>); 10] = [
        ("unpacked", text.clone().into()),
        ("packed again", gzip(text.as_bytes())),
        ("packed twice", gzip(&recording())),
        ("packed in blocks", text.as_bytes().chunks(1000).map(gzip).collect::<Vec<_>>().concat()),
        ("without line ends", text.replace('\n', "").into()),
        ("saved on Windows", format!("\u{feff}{}", text.replace('\n', "\r\n")).into()),
        ("through jq", pretty.collect::<String>().into()),
        ("followed by zeroes", with_zeroes(&recording())),
        ("unpacked, followed by zeroes", with_zeroes(text.as_bytes())),
        (
            "with later records",
            text.replacen('\n', "\n{\"mark\": {\"text\": \"\\\"}\"}}\n\"sync\"\n", 3).into(),
        ),
    ];
    let original = read(&recording()).unwrap();
    for (form, bytes) in forms {
        assert!(read(&bytes).expect(form) == original, "{form}");
    }
}

#[test]
fn a_power_cut_anywhere_leaves_the_whole_intervals_before_it() {
    let (all, _) = read(&recording()).unwrap();
    for bytes in [recording(), text().into(), gzip(text().as_bytes())] {
        for length in (bytes.len() / 2..bytes.len() - 30).step_by(bytes.len() / 50) {
            for cut in [bytes[..length].to_vec(), with_zeroes(&bytes[..length])] {
                let (intervals, is_cut_short) = read(&cut).unwrap();
                assert!(is_cut_short && all.starts_with(&intervals) && !intervals.is_empty(), "{length}");
            }
        }
    }
}

#[test]
fn damage_is_not_taken_for_a_cut() {
    let whole = recording();
    let mut holed = whole.clone();
    holed[whole.len() / 2..][..64].fill(0);
    let mut bad_checksum = whole.clone();
    bad_checksum[whole.len() - 8] ^= 1;
    let lost_brace = text().replacen("}}\n{\"interval", "}\n{\"interval", 2);
    for bytes in [holed, bad_checksum, lost_brace.into()] {
        assert!(error(&bytes).contains("damaged"));
    }
    let joined = text().replace("\"end\"\n", "") + &text();
    assert!(error(joined.as_bytes()).contains("two files joined"));
    assert!(error(b"\xfd7zXZ\0").contains("unxz"));
}
