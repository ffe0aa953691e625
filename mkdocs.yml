site_name: Quarterdeck
site_description: Teams of LLM agents that can be trusted with money and customer data.

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: blue grey }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: blue grey }

extra_css: [wide.css]

markdown_extensions:
  - attr_list
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            merge_init_into_class: true
            separate_signature: true
            show_signature_annotations: true
            show_overloads: false
            inherited_members: true
            members_order: [__all__, source]
            filters: ["!^_", "!^errors$"]
            extensions: [scripts/api_reference.py]
            docstring_section_style: list
            docstring_options: { warnings: false }

hooks: [scripts/api_index.py]

validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

nav:
  - Home: index.md
  - quickstart.md
  - Build:
      - guides/tools.md
      - guides/approvals.md
      - guides/repeats.md
      - guides/late-writes.md
      - guides/intent.md
      - guides/receipts.md
      - guides/controls.md
      - guides/runs.md
      - guides/conversations.md
      - guides/models.md
      - guides/local-model.md
      - guides/support-desk.md
  - Topologies:
      - choosing.md
      - guides/supervisor.md
      - guides/handoffs.md
      - guides/graphs.md
      - guides/team-builder.md
      - guides/custom-topologies.md
      - guides/diagrams.md
      - guides/guard.md
      - guides/gateway.md
  - Evaluate:
      - guides/testing.md
      - guides/backtest.md
      - guides/forks.md
      - guides/comparing.md
      - guides/bundled-suites.md
      - comparison/index.md
  - Operate:
      - guides/serving.md
      - guides/sign-in.md
      - guides/console.md
      - guides/deploying.md
      - guides/stores.md
      - guides/mcp.md
      - guides/a2a.md
      - guides/observability.md
  - Understand:
      - guarantees.md
      - architecture.md
      - measurements.md
      - coming-from.md
  - Reference:
      - glossary.md
      - reference/api.md
      - reference/cli.md
      - reference/formats.md
      - reference/journal.md
      - reference/suites.md
      - reference/statistics.md
