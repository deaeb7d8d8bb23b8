# The job fails if any target is lost. To accept losses, set max_lost_percentage in the plan, and add --allow-degraded.
name: Bring the site up
on: workflow_dispatch
jobs:
  bring-up:
    runs-on: self-hosted # with muster installed, and a way to the NATS server
    concurrency: site
    env:
      NATS_URL: ${{ secrets.MUSTER_NATS_URL }}
    steps:
      - uses: actions/checkout@v4
      # Running the job again joins the same run, or repeats its verdict.
      - run: muster run site.yaml --id "github-$GITHUB_RUN_ID-$GITHUB_JOB" --markdown "$GITHUB_STEP_SUMMARY"
      - if: cancelled()
        run: muster cancel "github-$GITHUB_RUN_ID-$GITHUB_JOB"
