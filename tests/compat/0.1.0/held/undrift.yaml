listen: 127.0.0.1:0
defaults: {interval: 1h}
stacks:
  - {name: hotfixed, source: {path: hotfixed}}
  - {name: reading, source: {path: reading}, rules: [{cause: data, then: approve}]}
  - {name: approved, source: {path: approved}, rules: [{actions: [update], then: approve}]}
