site_name: pcle_torch
site_description: Search and classify probe-based confocal laser endomicroscopy videos
use_directory_urls: false # the built pages open from the disk

theme:
  name: material
  font: false # nothing is loaded from the network
  palette:
    primary: teal
  features: [content.code.copy, navigation.footer, navigation.sections]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false # read the source, and import nothing
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }
            docstring_section_style: list
            group_by_category: false
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } } # as on GitHub

validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

nav:
  - Start here: index.md
  - Tutorials:
      - tutorials/first-atlas.md
      - tutorials/library.md
  - Guides:
      - guides/cohort.md
      - guides/query.md
      - guides/trust.md
      - guides/web.md
      - guides/rating.md
      - guides/live.md
      - guides/evaluation.md
      - guides/subgroups.md
      - guides/compare.md
      - guides/editing.md
      - guides/runs.md
      - guides/gpu.md
      - guides/modules.md
      - guides/extending.md
  - Reference:
      - reference/glossary.md
      - reference/commands.md
      - reference/settings.md
      - reference/tables.md
      - reference/recordings.md
      - reference/python.md
      - reference/atlas.md
      - reference/simulation.md
  - Method:
      - method/mosaics.md
      - method/descriptor.md
      - method/semantics.md
      - method/metric.md
      - method/embedding.md
      - method/fusion.md
      - method/statistics.md
      - method/papers.md
  - The project:
      - results.md
      - limits.md
      - architecture.md
