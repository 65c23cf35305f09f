# planloom run --plan examples/late_parcel.yaml --tools examples/shop.py
goal: Refund the shipping on A-1042 if it is late
program: |
  order = get_order("A-1042")
  parcel = track_parcel("A-1042")
  policy = get_policy("late delivery")
  if parcel["days_late"] > policy["grace"]:
      refund("A-1042", order["shipping"])
      answer(f"It was late, so I refunded ${order['shipping']:.2f} for shipping.")
  else:
      answer(f"It is due on {parcel['due']}, so no refund applies.")
