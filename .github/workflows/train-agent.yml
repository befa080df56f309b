name: Train an agent

on:
  workflow_dispatch:
    # The defaults are those of gin/mario_ppo.gin.
    inputs:
      training_location:
        description: Where to train
        type: choice
        options: [local, gcp]
        default: local
      n_envs:
        description: Environments in all collectors together
        default: "8"
      env_kwargs:
        description: JSON for the environment, merged by key over the preset's
        default: "{}"
      save_freq:
        description: Steps between checkpoints
        default: "100000"
      eval_freq:
        description: Steps between scores
        default: "50000"
      total_timesteps:
        description: Steps in the whole run
        default: "499712"
      n_steps:
        description: Steps in one update, over all environments
        default: "4096"
      policy_kwargs:
        description: JSON for the networks, merged by key over the preset's
        default: "{}"
      learning_rate:
        description: Adam's step size
        default: "0.001"
      gamma:
        description: The discount
        default: "0.9"

permissions:
  contents: read

# Inputs reach the scripts only as variables, so no input can become a command.
env:
  TRAINING_LOCATION: ${{ inputs.training_location }}
  N_ENVS: ${{ inputs.n_envs }}
  ENV_KWARGS: ${{ inputs.env_kwargs }}
  SAVE_FREQ: ${{ inputs.save_freq }}
  EVAL_FREQ: ${{ inputs.eval_freq }}
  TOTAL_TIMESTEPS: ${{ inputs.total_timesteps }}
  N_STEPS: ${{ inputs.n_steps }}
  POLICY_KWARGS: ${{ inputs.policy_kwargs }}
  LEARNING_RATE: ${{ inputs.learning_rate }}
  GAMMA: ${{ inputs.gamma }}
  RUN_ID: mario-${{ github.run_id }}-${{ github.run_attempt }}

jobs:
  local:
    if: inputs.training_location == 'local'
    runs-on: ubuntu-24.04
    timeout-minutes: 360
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - name: Train
        # Short of the runner's six hours, so that what was trained by then is still uploaded.
        timeout-minutes: 345
        run: scripts/train_agent
      - name: Upload the results
        if: always()
        uses: actions/upload-artifact@v7
        with:
          name: ${{ env.RUN_ID }}
          path: results/${{ env.RUN_ID }}

  gcp:
    if: inputs.training_location == 'gcp'
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - uses: google-github-actions/auth@v3
        with:
          project_id: ${{ vars.GCP_PROJECT }}
          workload_identity_provider: ${{ vars.GCP_WORKLOAD_IDENTITY_PROVIDER }}
          service_account: ${{ vars.GCP_SERVICE_ACCOUNT }}
      - uses: google-github-actions/setup-gcloud@v3
      - name: Make sure of a private bucket, and submit the job
        env:
          GCP_PROJECT: ${{ vars.GCP_PROJECT }}
          GCP_REGION: ${{ vars.GCP_REGION }}
          GCP_BUCKET: ${{ vars.GCP_BUCKET }}
          IMAGE: ${{ vars.IMAGE }}
          MACHINE_TYPE: ${{ vars.MACHINE_TYPE }}
          ACCELERATOR_TYPE: ${{ vars.ACCELERATOR_TYPE }}
        run: scripts/train_agent
