"""Coverage-guided fuzzing of a reader. It needs `pip install atheris`.

Usage: fuzz.py rxn|net|csv FOLDER SECONDS

FOLDER keeps the corpus, and each input that gave a traceback or hung.
"""

import hashlib
import random
import re
import shutil
import sys
import traceback
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["rxdsl"]):
    import rxdsl.formats.net.reader
    import rxdsl.study

ROOT = Path(__file__).parent.parent
WORD = re.compile(rb'"[^"\n]*"|[\w.]+|\S|\n')
EXTREMES = [b"", b"0", b"-1", b"1e308", b"1e-320", b"1e999", b"0.5", b"nan", b"t", b'""', b"[]"]
USER = """species { X = 1 }
experiment e {
  data "fuzzed.csv"
  run until data.t
  observe X against data.y
}"""
TABLES = [
    "t,y\n1,2.5\n2,3\n",
    'Title\n\nt;y;note\n1;2,5;"a;b"\n;;\n2;1.234,5;x\nmean;3;\n',
    "t\ty\n1e-3\t1 000\n2\tNA\n",
    "\ufeffsep=;\r\nT (s);Y\r\ns;nM\r\n1;5%\r\n2;<0,1\r\n",
    "# note\nt y\n1 2\n3 \u22124\n",
]
NETWORK = """begin parameters
1 k 0.5
2 n 2*(1+k)^2
end parameters
begin functions
1 f() if(All>100,exp(-time()),min(k,ln(n)))
end functions
begin species
1 A(x~U) n
2 A(x~P) 0
3 $E() 2
end species
begin reactions
1 1,3 2 0.5*k #_R1
2 2 1 f
3 1 2 Sat k n
4 1,3 2,3 MM k n
5 1 0 Hill k n 2
end reactions
begin groups
1 All 1,2*2
end groups
"""


def seeds(reader):
    if reader != "rxn":
        return TABLES if reader == "csv" else [NETWORK]
    pages = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs").glob("*.md"))
    studies = (path.read_text(encoding="utf-8") for path in (ROOT / "studies").glob("*.rxn"))
    return [
        *re.findall(r"^```rxn\n(.*?)^```", pages, re.MULTILINE | re.DOTALL),
        *(re.sub(r" *#.*", "", text) for text in studies),
    ]


def main(reader, folder, seconds):
    work, corpus, seen = folder / "work", folder / reader, set()
    shutil.copytree(ROOT / "studies/data", work / "data", dirs_exist_ok=True)
    corpus.mkdir(exist_ok=True)
    for index, seed in enumerate(seeds(reader)):
        (corpus / f"seed-{index}").write_text(seed, encoding="utf-8")
    vocabulary = sorted({*WORD.findall("\n".join(seeds(reader)).encode())})

    def mutate(content, limit, seed):
        """Most changes of bytes stop at the parser, so whole words are changed too."""
        rng, words = random.Random(seed), list(WORD.finditer(content))
        if not words or rng.random() < 0.3:
            return atheris.Mutate(content, limit)
        old = rng.choice(words)
        new = rng.choice(rng.choice([EXTREMES, vocabulary, [word[0] for word in words]]))
        return (content[: old.start()] + new + content[old.end() :])[:limit]

    def read(content):
        (path := work / f"fuzzed.{reader}").write_bytes(content)
        try:
            with suppress(rxdsl.StudyError):
                (rxdsl.parse(USER, work) if reader == "csv" else rxdsl.load(path)).describe()
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            if (place.filename, place.lineno) not in seen:
                seen.add((place.filename, place.lineno))
                name = f"traceback-{hashlib.sha256(content).hexdigest()[:8]}.{reader}"
                (folder / name).write_bytes(content)
                print(name, traceback.format_exc(-3), flush=True)

    options = [f"-max_total_time={seconds}", "-timeout=30", f"-artifact_prefix={folder}/"]
    atheris.Setup(
        [sys.argv[0], str(corpus), "-max_len=4000", *options], read, custom_mutator=mutate
    )
    atheris.Fuzz()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
