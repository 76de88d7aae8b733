site_name: keras_resnets
site_description: Every network of the ResNet papers for Keras 3.
strict: true
exclude_docs: hooks/
hooks:
  - docs/hooks/generate.py
watch: [keras_resnets, benchmarks/results, examples]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer, search.highlight]
  palette:
    primary: blue grey
    accent: deep orange
extra_css: [css/extra.css]

nav:
  - Start: index.md
  - Tutorial: tutorial.md
  - Guides:
      - Check your data: guides/check.md
      - Fine-tune on your photos: guides/finetune.md
      - Labels in a table: guides/labels.md
      - Evaluate and predict: guides/evaluate.md
      - Distillation and pruning: guides/distil.md
      - Export and deploy: guides/export.md
      - Train: guides/train.md
      - Datasets: guides/data.md
      - Build your own net: guides/nets.md
      - Use as a backbone: guides/backbone.md
      - Distributed training: guides/devices.md
      - Hyperparameter search: guides/search.md
      - Analyse a trained net: guides/analyse.md
      - Move from Keras or timm: guides/migrate.md
      - Examples: examples.md
  - Background:
      - How ResNets work: how-resnets-work.md
      - Choices and departures: choices.md
      - The papers' findings: findings.md
      - Results and benchmarks: results.md
      - Limits: limits.md
  - Reference:
      - Model zoo: zoo.md
      - Commands: commands.md
      - Python: reference.md
      - Contributing: contributing.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - attr_list
  - tables
  - toc: {permalink: true, toc_depth: 3}
  - pymdownx.highlight: {pygments_lang_class: true}
  - pymdownx.superfences
  - pymdownx.snippets: {check_paths: true}

plugins:
  - search: {separator: '[\s\-,:()"]+'}
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            docstring_section_style: list
            merge_init_into_class: true
