staked_map_id:
  GbnHZx2CRrkFEjGKZkR9nn7Swv1FEr8Ko5Ggnx9c6cVw: 1000
