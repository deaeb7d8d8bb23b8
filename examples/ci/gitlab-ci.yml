# Needs nothing but the nats CLI and sh. Set NATS_URL as a masked variable of the project.
# The job fails if any target is lost. To accept losses, set max_lost_percentage in the plan, and let exit code 3 pass.
bring-up:
  image: natsio/nats-box
  timeout: 4h
  resource_group: site
  rules: # only when someone starts a pipeline by hand, on the default branch
    - if: $CI_PIPELINE_SOURCE == "web" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  script:
    # Running the job again joins the same run, or repeats its verdict.
    - sh run-with-nats.sh "gitlab-$CI_PIPELINE_ID-$CI_JOB_NAME_SLUG" site.yaml
  after_script:
    - |
      if [ "$CI_JOB_STATUS" = canceled ]; then
        nats pub -J muster.cmd.run.cancel "{\"run\": \"gitlab-$CI_PIPELINE_ID-$CI_JOB_NAME_SLUG\"}"
      fi
