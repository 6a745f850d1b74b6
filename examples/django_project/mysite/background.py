from nextcall import App

app = App("orders")
