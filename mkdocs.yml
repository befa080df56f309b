# scripts/docs builds this. It links the checkout's pages into docs_dir, so that a relative link
# means the same on the site as on GitHub.
site_name: Rollcast
docs_dir: .site/source
site_dir: .site/html
strict: true
exclude_docs: |
  __pycache__/
  /docs/generate.py
  /examples/**/*.*
  !/examples/*.ipynb
  !/examples/*.py
  !/examples/*/*.c
  !/examples/*/*.py
  !/examples/*/README.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # Or readers' browsers would fetch fonts from Google.
  features: [navigation.tabs, navigation.footer, content.code.copy]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

extra_css: [docs/site.css]

markdown_extensions:
  - pymdownx.superfences
  - pymdownx.highlight:
      extend_pygments_lang: [{name: gin, lang: python}]
  - toc:
      permalink: true

nav:
  - Start:
      - README.md
      - docs/start/install.md
      - docs/start/tutorial.md
      - docs/start/from-sb3.md
      - docs/start/from-tf-agents.md
  - Guides:
      - docs/guides/configuration.md
      - docs/guides/environments.md
      - docs/guides/simulators.md
      - docs/guides/algorithms.md
      - docs/guides/networks.md
      - docs/guides/evaluation.md
      - docs/guides/resuming.md
      - docs/guides/tracking.md
      - docs/guides/sweeps.md
      - docs/guides/python.md
      - docs/guides/hard-tasks.md
      - docs/guides/agents.md
      - docs/guides/warm-start.md
      - docs/guides/mario.md
      - docs/guides/adding-an-algorithm.md
      - examples/llvm_inliner/README.md
  - Operations:
      - docs/operations/roles.md
      - docs/operations/faults.md
      - docs/operations/scale-out.md
      - docs/operations/accelerators.md
      - docs/operations/kubernetes.md
      - docs/operations/slurm.md
      - docs/operations/vertex.md
  - Reference:
      - docs/reference/settings.md
      - docs/reference/commands.md
      - docs/reference/python-api.md
      - docs/reference/extend.md
      - docs/reference/algorithms.md
      - docs/reference/environments.md
      - docs/reference/run-directory.md
      - docs/reference/protocol.md
      - docs/reference/performance.md
      - benchmarks/README.md
      - docs/reference/compatibility.md
      - docs/reference/design.md
      - docs/reference/glossary.md
      - CHANGELOG.md
      - CONTRIBUTING.md
