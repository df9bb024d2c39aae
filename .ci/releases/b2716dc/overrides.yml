staked_map_id:
  61vw2FAdc2BZPL5AJtJoRUPMXemzs8doGyvxWZRE1QhW: 1000
