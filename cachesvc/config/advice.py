"""What `status`, `suggest` and `run` all say about a key that only the user may set."""

ABOUT_WATCHED_READS = (
    "a program that watches a resource gets its plain GETs and LISTs of it live, since it may be checking"
    " before a step that cannot be undone. `plainReads: cached` on the entry makes them hits. Set it only if"
    " that program does no such check: a stale answer can make it adopt or delete the wrong objects"
)
