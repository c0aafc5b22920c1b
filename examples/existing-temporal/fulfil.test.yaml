cases:
  - name: an order that no courier takes has no tracking number
    input: {id: "7", country: AQ}
    mocks:
      price: {output: 990}
      parcel: {error: NoCourier}
    expect: {output: {cents: 990, tracking: null}}
