# Install into the namespace of kcp's syncer, which gives pods their DNS settings itself.
source: kcp
kcp:
  syncTargetUID: 00000000-0000-0000-0000-000000000000
admission:
  enabled: false
