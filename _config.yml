title: Cold Posteriors and PAC-Bayes
author: the coldpac contributors
copyright: ""
only_build_toc_files: true
exclude_patterns: [".*", "_build"]
bibtex_bibfiles: [book/references.bib]

# `coldpac build` executes the chapters itself, through papermill, and then turns this off.
# Never `cache`: it would keep stale numbers after an edit to the library.
execute:
  execute_notebooks: force
  timeout: -1
  stderr_output: remove

parse:
  myst_enable_extensions: [amsmath, colon_fence, deflist, dollarmath]

html:
  home_page_in_navbar: true

sphinx:
  recursive_update: true
  extra_extensions:
    - sphinx_proof
    - sphinx-mathjax-offline
    - sphinx.ext.autodoc
    - sphinx.ext.napoleon
  config:
    language: en
    bibtex_reference_style: author_year
    myst_heading_anchors: 3
    nb_execution_raise_on_error: true
    nb_merge_streams: true
    html_static_path: [book/_static]
    html_css_files: [book.css]
    html_show_copyright: false
    html_theme_options:
      navbar_persistent: [] # else two search bars
