project:
  output-dir: _docs

website:
  title: "rbm-nb"
  site-url: "/"
  description: "Restricted Boltzmann machines, written as a book"
  repo-branch: main
  repo-url: ""

format-links:
  - html
  - format: commonmark
    text: Markdown
