//! Pull requests, comments and commit statuses on GitHub, GitLab and Gitea.
