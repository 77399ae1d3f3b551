format: jb-book
root: book/index
parts:
  - caption: Experiments
    chapters:
      - file: book/regression
  - caption: Reference
    chapters:
      - file: book/manual/install
      - file: book/manual/rerunning
      - file: book/manual/data
      - file: book/manual/results
      - file: book/references
