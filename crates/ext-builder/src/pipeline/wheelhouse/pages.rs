//! The static pages of a wheelhouse. They are made from its files alone, so a removed wheel goes with the next build.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use gpurig_host::output::{self, Kind};
use gpurig_host::{IoContext, Result, fs};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rustix::fs::Access;

use super::Shelf;
use crate::base::group;
use crate::wheel;

const INDEX: &str = "index.html";
const HEAD: &str = "<!DOCTYPE html>\n<meta name=\"gpurig:wheelhouse\" content=\"1\">\n";
const PAGE: Kind = Kind {
    name: "a page of a wheelhouse",
    recognises: |file| output::text_of(file).is_some_and(|text| text.starts_with(HEAD)),
};
/// What is left needs no escaping in HTML either.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_').remove(b'/');

/// Refuses a folder `shelf` that cannot be written, and a page of somebody else's that is in its way.
pub(in crate::pipeline) fn check(shelf: &Path) -> Result<()> {
    for dir in [&shelf.with_file_name(""), shelf].into_iter().filter(|dir| dir.is_dir()) {
        let allowed = rustix::fs::access(dir, Access::WRITE_OK).map_err(Into::into).cannot("write in", dir);
        allowed
            .map_err(|error| error.with_fix("have its owner open it to your group, with `chmod -R g+w`"))?;
    }
    [shelf.with_file_name(INDEX), shelf.join(INDEX), shelf.join("simple").join(INDEX)]
        .iter()
        .try_for_each(|page| PAGE.check(page))
}

/// Writes the pages of the folder `shelf`, and that of its wheelhouse.
pub(in crate::pipeline) fn refresh(shelf: &Path) -> Result<()> {
    let mut written = BTreeMap::new();
    // Another build may write older pages over ours. It then sees our wheel here, and writes again, so no lock is needed.
    loop {
        let pages = pages(shelf)?;
        if pages == written {
            return Ok(());
        }
        pages.iter().try_for_each(|(path, text)| save(path, text))?;
        written = pages;
    }
}

fn save(page: &Path, text: &str) -> Result<()> {
    let dir = page.with_file_name("");
    [&dir.with_file_name(""), &dir].into_iter().try_for_each(|dir| group::create_dir(dir))?;
    PAGE.publish(page, |file| {
        file.write_all(text.as_bytes()).and_then(|()| group::adopt(file, &dir)).cannot("write", page)
    })
}

fn pages(shelf: &Path) -> Result<BTreeMap<PathBuf, String>> {
    let simple = shelf.join("simple");
    // A package whose last wheel has gone keeps an empty page.
    let known =
        fs::list(&simple).into_iter().filter(|dir| dir.is_dir()).map(|dir| (fs::name(&dir), Vec::new()));
    let mut packages: BTreeMap<_, _> = known.collect();
    for path in fs::list(shelf).iter().filter(|path| path.extension().is_some_and(|end| end == "whl")) {
        if let Some((package, _)) = wheel::release(&fs::name(path)) {
            let hash = gpurig_python::sha256(&std::fs::read(path).cannot("read", path)?);
            packages.entry(package).or_default().push((fs::name(path), format!("#sha256={hash}")));
        }
    }
    let folder = |name: String| (name + "/", String::new());
    let shelves = fs::list(&shelf.with_file_name("")).into_iter().filter(|dir| dir.is_dir());
    let shelves = shelves.map(|dir| fs::name(&dir)).filter(|name| Shelf::parse(name).is_some());
    let mut pages = BTreeMap::from([
        (shelf.with_file_name(INDEX), page("", shelves.map(folder))),
        (shelf.join(INDEX), page("", packages.values().flatten().cloned())),
        (simple.join(INDEX), page("", packages.keys().cloned().map(folder))),
    ]);
    pages.extend(
        packages.into_iter().map(|(name, wheels)| (simple.join(name).join(INDEX), page("../../", wheels))),
    );
    Ok(pages)
}

/// Each link is a name in the folder `base`, and a fragment.
fn page(base: &str, links: impl IntoIterator<Item = (String, String)>) -> String {
    let line = |(name, fragment): (String, String)| {
        let target = utf8_percent_encode(&name, ESCAPED).to_string();
        // Installers want the text to be the file's name, whose local version has a plus.
        let text = target.trim_end_matches('/').replace("%2B", "+");
        format!("<a href=\"{base}{target}{fragment}\">{text}</a><br>\n")
    };
    format!("{HEAD}<title>Wheels</title>\n{}", String::from_iter(links.into_iter().map(line)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_follow_the_files_and_names_stay_text() {
        let root = tempfile::tempdir().unwrap();
        let shelf = root.path().join("cpu");
        for file in [
            "A_b-1+x-py3-none-any.whl",
            "c-1<b>\"-py3-none-any.whl",
            "notes.txt",
            "../old/d-1-py3-none-any.whl",
        ] {
            fs::write(&shelf.join(file), "").unwrap();
        }
        refresh(&shelf).unwrap();
        let links = |page: &str| {
            let text = std::fs::read_to_string(root.path().join(page).join(INDEX)).unwrap();
            text.split_once("</title>\n").unwrap().1.replace(&gpurig_python::sha256(b""), "H")
        };
        assert_eq!(links(""), "<a href=\"cpu/\">cpu</a><br>\n");
        assert_eq!(
            links("cpu/simple/a-b"),
            "<a href=\"../../A_b-1%2Bx-py3-none-any.whl#sha256=H\">A_b-1+x-py3-none-any.whl</a><br>\n"
        );
        assert!(links("cpu").contains(">c-1%3Cb%3E%22-py3") && links("cpu").lines().count() == 2);
        std::fs::remove_file(shelf.join("A_b-1+x-py3-none-any.whl")).unwrap();
        refresh(&shelf).unwrap();
        assert_eq!(links("cpu/simple/a-b"), "");
    }

    #[test]
    fn builds_that_end_at_once_are_all_listed() {
        let root = tempfile::tempdir().unwrap();
        let shelf = root.path().join("cpu");
        std::thread::scope(|scope| {
            for number in 0..8 {
                let shelf = &shelf;
                scope.spawn(move || {
                    fs::write(&shelf.join(format!("a-{number}-py3-none-any.whl")), "").unwrap();
                    refresh(shelf).unwrap();
                });
            }
        });
        for page in [INDEX, "simple/a/index.html"] {
            assert_eq!(std::fs::read_to_string(shelf.join(page)).unwrap().matches("<a ").count(), 8);
        }
    }
}
