format: jb-book
root: book/index
parts:
  - caption: Theory
    chapters:
      - file: book/theorem
      - file: book/proposition
      - file: book/corollary
      - file: book/corrections
      - file: book/bayes
      - file: book/playground
  - caption: Experiments
    chapters:
      - file: book/regression
      - file: book/classification
      - file: book/causes
      - file: book/sampling
      - file: book/mean_field
      - file: book/tight
      - file: book/pretrained
      - file: book/verdicts
      - file: book/related_work
  - caption: The library
    chapters:
      - file: book/shipping
      - file: book/own_network
      - file: book/own_table
      - file: book/certificates
      - file: book/speed
      - file: book/api/posteriors
      - file: book/api/evaluation
      - file: book/api/samples
      - file: book/api/bounds
      - file: book/api/theory
  - caption: Manual
    chapters:
      - file: book/manual/install
      - file: book/manual/rerunning
      - file: book/manual/data
      - file: book/manual/results
      - file: book/manual/cluster
      - file: book/manual/architecture
      - file: book/references
