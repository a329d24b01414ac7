# @package _global_
# The keys that the audio solvers share. Recordings are converted to these two:
sample_rate: null  # null: that of the model the run starts from, or else 16000
channels: null  # or else 1

datasource:
  kind: audio
  train: null  # a manifest, a folder with one, or a folder from `stillhouse prepare audio`
  valid: null
  evaluate: null
  generate: null
  max_sample_rate: null  # if set, a higher sample_rate is refused
  max_channels: null
  voices: [rms]  # of dset=spoken: any of flite's rms, slt, awb and kal16

dataset:
  batch_size: 8  # segments per update, over all ranks and micro-batches
  num_workers: 0
  replicate: false  # every rank takes the whole batch
  segment_duration: 1.0  # seconds; null: whole recordings
  num_samples: null  # segments in the split; null: as many as it has recordings
  shuffle: false  # draw new segments in every epoch
  shuffle_seed: 0
  sample_on_duration: true  # draw recordings in proportion to their durations,
  sample_on_weight: true  # and to their weights
  permutation_on_files: false  # or take each in turn, in a new order every time
  min_segment_ratio: 0.5  # of a segment at a recording's end; the rest is padding
  min_audio_duration: null
  max_audio_duration: null
  max_read_retry: 10
  return_info: false  # for `get_audio_datasets`
  # For music and sounds:
  info_fields_required: true  # a sidecar must have all of AudioCraft's fields, or only a description
  external_metadata_source: null  # a folder in which to look for a sidecar too
  word_dropout: 0.0
  merge_text_p: 0.0  # music: append the sidecar's fields to the description,
  drop_desc_p: 0.0  # then drop the description,
  drop_other_p: 0.0  # and each of the fields
  aug_p: 0.0  # sounds: mix in a second one,
  mix_snr_low: -5  # this many dB below,
  mix_snr_high: 5  # up to but not including this,
  mix_min_overlap: 0.5  # beginning before this share of the first is left
  # Each split may override any of those.
  train: {shuffle: true}
  valid: {}
  evaluate: {}
  generate: {return_info: true}

evaluate:
  metrics:
    stoi: false  # of reconstructions, beside SI-SNR and the mel distance
    visqol: false
    wer: false
    fad: false  # of reconstructions, or of a language model's samples
    kld: false  # of a language model's samples
    text_consistency: false
    chroma_cosine: false  # a melody model always has it
metrics:
  visqol: {mode: audio, model: null}  # or speech; the file of another SVR model
  wer: {model: openai/whisper-tiny}  # a hub id or a folder
  fad: {model: laion/clap-htsat-unfused}  # a CLAP or a Whisper
  kld: {model: MIT/ast-finetuned-audioset-10-10-0.4593}  # an AST, or a PaSST's weights file
  text_consistency: {model: laion/clap-htsat-unfused}
  chroma_cosine: {}
