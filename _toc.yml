format: jb-book
root: book/index
parts:
  - caption: Reference
    chapters:
      - file: book/references
