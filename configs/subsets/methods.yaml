# Every method on one small encoder, at a size that two CPU cores finish within an hour.
benchmark: cifar100
tasks: 10
train_per_class: 20
test_per_class: 10
settings: {encoders: facebook/dinov2-small, image_size: 112, resize: squash}
sweep:
  row:
    means: {method: means}
    acil: {method: acil}
    aper: {method: aper}
    ranpac: {method: ranpac}
    loranpac: {method: loranpac}
    analytic: {method: analytic, encoders: [facebook/dinov2-small, google/siglip-base-patch16-224]}
    vila: {method: vila, epochs: 20, encoders: [facebook/dinov2-small, google/siglip-base-patch16-224]}
    zero-shot: {method: zero-shot, encoders: google/siglip-base-patch16-224}
    # A task has 200 images here, so the published batches would leave two steps in an epoch.
    privilege: {method: privilege, batch_size: 16}
    finetune: {method: finetune, epochs: 3, batch_size: 16}
    l2p: {method: l2p, epochs: 5, batch_size: 16}
    dualprompt: {method: dualprompt, epochs: 5, batch_size: 16}
    coda-prompt: {method: coda-prompt, epochs: 5, batch_size: 16}
