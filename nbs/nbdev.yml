project:
  output-dir: _docs

website:
  title: rbm-nb
  description: Restricted Boltzmann machines, written as a book
