site_name: hierx
theme:
  name: readthedocs
  highlightjs: false  # it would load a script from another site
use_directory_urls: false  # so that site/index.html works from disk
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/
validation:
  anchors: warn
  unrecognized_links: warn
